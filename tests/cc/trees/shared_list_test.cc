#include "cc/core/trees/shared_list.h"

#include <random>
#include <utility>
#include <vector>

#include "tests/cc/testing.h"

namespace tfco {
namespace {

TEST_CASE("SharedList copies keep their elements, whichever is changed") {
  std::mt19937 random;
  std::vector<std::pair<SharedList<int>, std::vector<int>>> versions(1);
  for (int value = 0; value < 400; ++value) {
    auto [list, expected] =
        random() % 4 ? versions.back() : versions[random() % versions.size()];
    const size_t i = random() % 2 ? list.size() : random() % (list.size() + 1);
    list.Set(i, value);
    if (i == expected.size()) expected.emplace_back();
    expected[i] = value;
    versions.emplace_back(list, expected);
  }
  for (const auto& [list, expected] : versions) {
    std::vector<int> elements;
    for (size_t i = 0; i < list.size(); ++i) elements.push_back(list[i]);
    REQUIRE(elements == expected);
  }
}

TEST_CASE("Appending to the newest copy takes amortized constant time") {
  std::vector<AppendOnlyList<int>> versions(1);
  size_t copied = 0;
  for (int value = 0; value < 1000; ++value) {
    AppendOnlyList<int> next = versions.back();
    next.push_back(value);
    if (next.data() != versions.back().data()) copied += versions.back().size();
    versions.push_back(next);
  }
  REQUIRE(copied <= 4 * versions.back().size());
}

}  // namespace
}  // namespace tfco
