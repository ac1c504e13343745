#include "cc/core/aggregate/group_table.h"

#include <algorithm>
#include <functional>
#include <map>
#include <random>
#include <string>

#include "tests/cc/testing.h"

namespace tfco {
namespace {


// Holds an index against std::map, feeding it pieces of uneven size.
template <typename Index, typename Key>
void ExpectLikeMap(const std::vector<Key>& keys) {
  Index index;
  std::vector<KeyId> ids(keys.size());
  for (size_t start = 0, size = 0; start < keys.size(); start += size) {
    size = std::min(start % 97 + 1, keys.size() - start);
    index.Assign(&keys[start], {&ids[start], size});
  }
  std::map<Key, KeyId> expected;
  for (size_t row = 0; row < keys.size(); ++row) {
    REQUIRE(ids[row] ==
           expected.emplace(keys[row], expected.size()).first->second);
    REQUIRE(index.key(ids[row]) == keys[row]);
  }
  std::vector<KeyId> sorted;
  for (const auto& [key, id] : expected) sorted.push_back(id);
  REQUIRE(index.Sorted() == sorted);
}

TEST_CASE("Integer index numbers keys of every pattern") {
  std::mt19937_64 random(1);
  const std::function<uint64_t(uint64_t)> patterns[] = {
      [](uint64_t i) { return i; },
      [](uint64_t i) { return -i * 7; },
      [](uint64_t i) { return i % 2 ? i : -i; },
      [](uint64_t i) { return i << 40; },
      [](uint64_t i) { return i * i; },
      // Wraps from the largest key to the smallest.
      [](uint64_t i) { return (uint64_t{1} << 63) - 3000 + i; },
      // An array, then hashed, then an array again.
      [](uint64_t i) { return i == 100 ? 30000 : i; },
      [&](uint64_t) { return random() % 20000; },
      [&](uint64_t) { return random(); },
  };
  for (const auto& pattern : patterns) {
    std::vector<int64_t> keys;
    for (uint64_t i = 0; i < 6000; ++i) {
      keys.push_back(pattern(i));
      keys.push_back(keys[random() % keys.size()]);
    }
    ExpectLikeMap<IntegerIndex>(keys);
  }
}

TEST_CASE("String index tells apart strings that differ in one byte or in length") {
  std::vector<std::string> texts;
  for (const char filler : {'\0', 'a', '\xff'}) {
    for (size_t size = 0; size < 50; ++size) {
      texts.emplace_back(size, filler);
      for (size_t place = 0; place < size; ++place) {
        texts.emplace_back(size, filler)[place] ^= 0x81;
      }
    }
  }
  std::vector<std::string_view> keys(texts.begin(), texts.end());
  keys.insert(keys.end(), texts.begin(), texts.end());
  std::shuffle(keys.begin(), keys.end(), std::mt19937(2));
  ExpectLikeMap<StringIndex>(keys);
}

constexpr ColumnType kTypes[] = {ColumnType::kInt8, ColumnType::kString,
                                 ColumnType::kInt64};

GroupTable RandomTable(size_t* distinct) {
  std::mt19937 random(3);
  const std::string_view words[] = {"", "b", "ab", "a long string"};
  GroupTable table({kTypes, 3});
  std::map<std::vector<KeyPart>, GroupId> expected;
  for (int row = 0; row < 500; ++row) {
    const int8_t small = random() % 5 - 2;
    const std::string_view word = words[random() % 4];
    const int64_t large = (uint64_t{random()} % 7 - 3) << 60;
    const Column key[] = {
        {kTypes[0], &small}, {kTypes[1], &word}, {kTypes[2], &large}};
    GroupId group;
    REQUIRE_OK(table.Assign({key, 3}, 0, {&group, 1}));
    const std::vector<KeyPart> parts = {int64_t{small}, word, large};
    REQUIRE(group == expected.emplace(parts, expected.size()).first->second);
    REQUIRE(table.Key(group) == parts);
  }
  *distinct = expected.size();
  return table;
}

TEST_CASE("Group table sorts tuples by their first column first") {
  size_t distinct;
  const GroupTable table = RandomTable(&distinct);
  const std::vector<GroupId> sorted = table.Sorted();
  REQUIRE(sorted.size() == distinct);
  for (size_t i = 1; i < sorted.size(); ++i) {
    REQUIRE(table.Key(sorted[i - 1]) < table.Key(sorted[i]));
  }
}

TEST_CASE("Group table reads a key once and only whole") {
  size_t distinct;
  const GroupTable table = RandomTable(&distinct);
  std::string bytes;
  ByteWriter writer(&bytes);
  table.WriteKey(5, &writer);
  GroupTable copy({kTypes, 3});
  const auto read = [&](size_t size) {
    ByteReader reader({bytes.data(), size});
    return copy.ReadKey(&reader);
  };
  for (size_t size = 0; size < bytes.size(); ++size) {
    REQUIRE_FAILS(read(size), "cut short");
  }
  REQUIRE_OK(read(bytes.size()));
REQUIRE(copy.Key(0) == table.Key(5));
  REQUIRE_FAILS(read(bytes.size()), "twice");
}

TEST_CASE("Group table refuses groups past its limit") {
  const int8_t keys[] = {1, 2, 1, 3};
  const Column column = {ColumnType::kInt8, keys};
  GroupTable table({&column.type, 1}, /*max_groups=*/2);
  GroupId groups[3];
  REQUIRE_OK(table.Assign({&column, 1}, 0, {groups, 3}));
REQUIRE(!table.full());
  REQUIRE_FAILS(table.Assign({&column, 1}, 3, {groups, 1}),
                   "more than 2 groups");
  REQUIRE(table.full());
}

}  // namespace
}  // namespace tfco
