#include "cc/core/aggregate/group_table.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <tuple>

#include "cc/core/aggregate/arg_sort.h"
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

TEST_CASE(
    "String index tells apart strings that differ in one byte or in length") {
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

TEST_CASE("Tuple index numbers and sorts tuples in its grid and beyond") {
  std::mt19937 random(7);
  // Ranks of 12 parts do not fit in one word.
  for (const size_t parts : {2, 3, 12}) {
    constexpr KeyId kValues = 2000;
    TupleIndex index(parts);
    std::map<std::vector<KeyId>, KeyId> expected;
    for (KeyId limit = 1; limit < kValues; limit += limit / 8 + 1) {
      std::vector<KeyId> found(1 + random() % 200), ids = found;
      std::vector<KeyId> columns(parts * ids.size());
      for (KeyId& id : columns) id = random() % 4 ? 0 : random() % limit;
      index.Find(columns.data(), found);
      const size_t known = index.size();
      index.Assign(columns.data(), ids);
      for (size_t i = 0; i < ids.size(); ++i) {
        std::vector<KeyId> tuple;
        for (size_t p = 0; p < parts; ++p)
          tuple.push_back(columns[p * ids.size() + i]);
        REQUIRE(ids[i] ==
                expected.emplace(tuple, expected.size()).first->second);
        REQUIRE(found[i] == (ids[i] < known ? ids[i] : kNoKey));
      }
    }
    std::vector<KeyId> descending(kValues), sorted;
    std::iota(descending.rbegin(), descending.rend(), 0);
    for (const auto& [tuple, id] : expected) sorted.push_back(id);
    std::reverse(sorted.begin(), sorted.end());
    REQUIRE(index.Sorted(std::vector(parts, descending)) == sorted);
  }
}

TEST_CASE("ArgSort orders values of every spread") {
  std::mt19937_64 random(5);
  for (const size_t size : {0, 1, 24, 25, 300, 20000}) {
    for (const int spread : {0, 1, 2}) {
      std::vector<int64_t> values(size);
      for (int64_t& value : values) {
        const int64_t any = random();
        value = spread == 0   ? any
                : spread == 1 ? any % 5
                              : any >> random() % 64;
      }
      std::vector<uint32_t> expected(size);
      std::iota(expected.begin(), expected.end(), 0);
      std::stable_sort(
          expected.begin(), expected.end(),
          [&](size_t a, size_t b) { return values[a] < values[b]; });
      REQUIRE(ArgSort(values) == expected);
    }
  }
}

constexpr ColumnType kTypes[] = {ColumnType::kInt8, ColumnType::kString,
                                 ColumnType::kInt64};

// A key in a form that compares as keys sort.
using Tuple = std::vector<std::tuple<bool, int64_t, std::string_view>>;

Tuple KeyOf(const GroupTable& table, GroupId group) {
  Tuple key;
  for (size_t i = 0; i < 3; ++i) {
    const KeyPart part = table.Key(group, i);
    const auto* word = std::get_if<int64_t>(&part);
    const auto* text = std::get_if<std::string_view>(&part);
    key.emplace_back(!word && !text, word ? *word : 0, text ? *text : "");
  }
  return key;
}

// The first batches have no missing keys, and later ones do.
GroupTable RandomTable(std::map<Tuple, GroupId>* expected) {
  constexpr size_t kRows = 7;
  std::mt19937 random(3);
  const std::string_view words[] = {"", "b", "ab", "a long string"};
  GroupTable table({kTypes, 3});
  for (int batch = 0; batch < 100; ++batch) {
    int8_t small[kRows];
    std::string_view word[kRows];
    int64_t large[kRows];
    bool missing[3][kRows];
    Tuple keys[kRows];
    for (size_t row = 0; row < kRows; ++row) {
      small[row] = random() % (batch / 20 + 1) - 2;
      word[row] = words[random() % 4];
      large[row] = (uint64_t{random()} % 7 - 3) << 60;
      keys[row] = {{0, small[row], ""}, {0, 0, word[row]}, {0, large[row], ""}};
      for (size_t i = 0; i < 3; ++i) {
        missing[i][row] = batch > 2 && random() % 5 == 0;
        if (missing[i][row]) keys[row][i] = {true, 0, ""};
      }
    }
    const Column columns[] = {{kTypes[0], small, missing[0]},
                              {kTypes[1], word, missing[1]},
                              {kTypes[2], large, missing[2]}};
    GroupId found[kRows], groups[kRows];
    table.Find({columns, 3}, Selection::Run(0, kRows), found);
    for (size_t row = 0; row < kRows; ++row) {
      const auto known = expected->find(keys[row]);
      REQUIRE(found[row] ==
              (known == expected->end() ? kNoKey : known->second));
    }
    REQUIRE_OK(table.Assign({columns, 3}, Selection::Run(0, kRows), groups));
    for (size_t row = 0; row < kRows; ++row) {
      REQUIRE(groups[row] ==
              expected->emplace(keys[row], expected->size()).first->second);
      REQUIRE((KeyOf(table, groups[row]) == keys[row]));
    }
  }
  return table;
}

TEST_CASE(
    "Group table sorts by the first column first, and missing keys last") {
  std::map<Tuple, GroupId> groups;
  const GroupTable table = RandomTable(&groups);
  std::vector<GroupId> expected;
  for (const auto& [key, group] : groups) expected.push_back(group);
  REQUIRE(table.Sorted() == expected);
}

TEST_CASE("Group table reads a key only whole") {
  std::map<Tuple, GroupId> groups;
  const GroupTable table = RandomTable(&groups);
  GroupTable copy({kTypes, 3});
  for (GroupId group = 0; group < table.size(); ++group) {
    std::string bytes;
    ByteWriter writer(&bytes);
    table.WriteKey(group, &writer);
    GroupId read;
    ByteReader cut({bytes.data(), group % bytes.size()}), whole(bytes);
    REQUIRE_FAILS(copy.ReadKey(&cut, Layout::kLatest, &read), "cut short");
    REQUIRE_OK(copy.ReadKey(&whole, Layout::kLatest, &read));
    REQUIRE(read == group);
    REQUIRE((KeyOf(copy, group) == KeyOf(table, group)));
  }
}

TEST_CASE("Group table refuses groups past its limit") {
  const int8_t keys[] = {1, 2, 1, 3};
  const Column column = {ColumnType::kInt8, keys};
  GroupTable table({&column.type, 1}, /*max_groups=*/2);
  GroupId groups[3];
  REQUIRE_OK(table.Assign({&column, 1}, Selection::Run(0, 3), groups));
  REQUIRE(!table.full());
  REQUIRE_FAILS(table.Assign({&column, 1}, Selection::Run(3, 1), groups),
                "more than 2 groups");
  REQUIRE(table.full());
}

}  // namespace
}  // namespace tfco
