#include "cc/core/parallel.h"

#include <vector>

#include "tests/cc/failing_allocations.h"
#include "tests/cc/testing.h"
#include "tests/cc/threads.h"

namespace tfco {
namespace {

using testing::Threads;

TEST_CASE("Every task runs once on any number of threads") {
  for (const int helpers : {0, 1, 5}) {
    Threads threads;
    std::vector<int> runs(1000);
    RunTasks(runs.size(), helpers, std::ref(threads),
             [&](int64_t i) { ++runs[i]; });
    REQUIRE(runs == std::vector<int>(1000, 1));
  }
}

TEST_CASE("Tasks do not wait for threads that start late") {
  std::vector<std::function<void()>> late;
  int runs = 0;
  RunTasks(
      10, 2, [&](auto work) { late.push_back(work); },
      [&](int64_t) { ++runs; });
  for (const auto& work : late) work();
  REQUIRE(runs == 10);
}

TEST_CASE("Every task runs when there is no memory for threads") {
  for (int successes = 0; successes < 12; ++successes) {
    Threads threads;
    std::vector<int> runs(100);
    REQUIRE_FALSE(testing::RunsOutOfMemory(successes, [&] {
      RunTasks(runs.size(), 3, std::ref(threads),
               [&](int64_t i) { ++runs[i]; });
    }));
    REQUIRE(runs == std::vector<int>(100, 1));
  }
}

TEST_CASE("What a task throws on other threads reaches the caller") {
  Threads threads;
  const auto task = [](int64_t i) {
    if (i % 7 == 6) throw std::bad_alloc();
  };
  REQUIRE_THROWS_AS(RunTasks(100, 3, std::ref(threads), task), std::bad_alloc);
}

}  // namespace
}  // namespace tfco
