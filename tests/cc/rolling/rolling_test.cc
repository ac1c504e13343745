#include "cc/core/rolling/rolling.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "tests/cc/failing_allocations.h"
#include "tests/cc/rolling/events.h"
#include "tests/cc/testing.h"
#include "tests/cc/threads.h"

namespace tfco::testing {
namespace {

// The bits of all results.
using Rolled = std::vector<std::vector<int64_t>>;

Rolled RollOver(const Events& events, Time window,
                const Workers& workers = {}) {
  const size_t count = kRollingPlan.statistics.size();
  Rolled rolled(2 * count, std::vector<int64_t>(2 * events.keys.size()));
  std::vector<RollingOutput> outputs;
  for (size_t i = 0; i < count; ++i) {
    outputs.push_back({rolled[i].data(), nullptr, rolled[count + i].data()});
  }
  const TimedRows rows = events.rows();
  if (!Roll(rows, rows, {window, {1}}, outputs, workers).ok()) return {};
  return rolled;
}

// What one row sees, by a loop over all events.
struct Expected {
  Expected(const std::deque<Events>& batches, int64_t key, int64_t now,
           Time window) {
    std::vector<std::pair<int64_t, double>> seen;
    for (const Events& events : batches) {
      for (size_t i = 0; i < events.keys.size(); ++i) {
        const int64_t age = now - 1 - events.times[i];
        if (events.keys[i] != key || age <= 0 || age > window.nearest) continue;
        ++count;
        if (std::isnan(events.values[i])) continue;
        seen.emplace_back(events.times[i], events.values[i]);
        sum += events.values[i];
      }
    }
    std::stable_sort(seen.begin(), seen.end(),
                     [](auto a, auto b) { return a.first < b.first; });
    for (size_t i = std::max<size_t>(seen.size(), 3) - 3; i < seen.size();
         ++i) {
      last.push_back(seen[i].second);
    }
  }

  int64_t count = 0;
  double sum = 0;
  std::vector<double> last;
};

TEST_CASE("a table's windows agree with a loop over all pairs") {
  std::deque<Events> batches;
  const Events& events = batches.emplace_back(400, 3, 100, 1);
  for (const Time window : {Time{0}, Time{7}, Time{7.5}, kForever}) {
    const Rolled rolled = RollOver(events, window);
    for (size_t i = 0; i < events.keys.size(); ++i) {
      const Expected expected(batches, events.keys[i], events.times[i], window);
      REQUIRE(rolled[0][i] == expected.count);
      REQUIRE(BitCast<double>(rolled[1][i]) == expected.sum);
      std::vector<double> last;
      for (int64_t j = 0; j < rolled[5][2 * i + 1]; ++j) {
        last.push_back(events.values[rolled[12][rolled[5][2 * i] + j]]);
      }
      REQUIRE(last == expected.last);
    }
  }
}

TEST_CASE("windows have the same bits on any number of threads") {
  Events events(70'000, 300, 1000, 2);
  for (double& value : events.values) value /= 7;
  Threads threads;
  const Rolled alone = RollOver(events, {50});
  REQUIRE(!alone.empty());
  REQUIRE(alone == RollOver(events, {50}, {3, std::ref(threads)}));
}

TEST_CASE("a state of deep trees agrees with a loop over all pairs") {
  for (const Time window : {Time{300}, kForever}) {
    RollingState state = EmptyState(window);
    std::deque<Events> batches;
    for (int step = 0; step < 40; ++step) {
      const size_t size = step % 8 == 0 ? 400 : step % 4 * 9 + 1;
      REQUIRE_OK(state.Update(batches.emplace_back(size, 2, 999, step).rows()));
      if (step % 5 == 4) state.Forget({step * 10.0});
      Events asking(3, 2, 400, step);
      for (int64_t& time : asking.times) time += 301 + step * 10;
      const Found found(state, asking);
      REQUIRE_OK(found.status);
      for (size_t i = 0, item = 0; i < 3; ++i) {
        const Expected expected(batches, asking.keys[i], asking.times[i],
                                window);
        REQUIRE(BitCast<int64_t>(found.numbers[0][i]) == expected.count);
        REQUIRE(found.numbers[1][i] == expected.sum);
        std::vector<double> last;
        for (; int64_t(item) < found.answers[5].ends[i]; ++item) {
          last.push_back(std::get<double>(*found.answers[5].items[item]));
        }
        REQUIRE(last == expected.last);
      }
    }
    RollingState copy = EmptyState(window);
    REQUIRE_OK(copy.Restore(state.Serialize()));
    REQUIRE(copy.Serialize() == state.Serialize());
    state.Forget(kForever);
    REQUIRE(state.num_keys() == (window == kForever ? 2 : 0));
  }
}

TEST_CASE("a rolling state that runs out of memory stays as it was") {
  const Events first(35, 1, 50, 1), more(6, 3, 50, 2);
  RollingState state = EmptyState(kForever);
  REQUIRE_OK(state.Update(first.rows()));
  const std::string stored = state.Serialize();
  const std::function<void()> calls[] = {
      [&] { static_cast<void>(state.Update(more.rows())); },
      [&] { state.Forget({20}); },
      [&] { static_cast<void>(state.Restore(stored)); }};
  for (const auto& call : calls) {
    const std::string before = state.Serialize();
    for (int n = 0; RunsOutOfMemory(n, call); ++n) {
      REQUIRE(state.Serialize() == before);
    }
    REQUIRE(state.Serialize() != before);
  }
}

TEST_CASE("a late event allocates little, however many its key has") {
  RollingState state = EmptyState(kForever);
  REQUIRE_OK(state.Update(Events(10'000, 1, 10'000, 1).rows()));
  const Events late(1, 1, 100, 2);
  REQUIRE(!RunsOutOfMemory(
      300, [&] { static_cast<void>(state.Update(late.rows())); }));
}

TEST_CASE("threads may look up together") {
  const Events events(300, 5, 100, 1);
  RollingState state = EmptyState({20});
  REQUIRE_OK(state.Update(events.rows()));
  std::vector<double> sums[3];
  {
    Threads threads;
    for (auto& each : sums) {
      threads([&, out = &each] { *out = Found(state, events).numbers[1]; });
    }
  }
  const Rolled rolled = RollOver(events, {20});
  for (const auto& each : sums) {
    REQUIRE(std::memcmp(each.data(), rolled[1].data(), 300 * 8) == 0);
  }
}

}  // namespace
}  // namespace tfco::testing
