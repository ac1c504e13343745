#include "cc/core/examples.h"

#include <string>

#include "tests/cc/testing.h"

namespace tfco {
namespace {

using std::string_literals::operator""s;

TEST_CASE("EncodeExamples fills exactly the bytes that it asks for") {
  const std::vector<int64_t> integers = {-1, 300}, splits = {0, 2, 2, 2};
  const std::vector<std::string_view> words = {"hi", "", "x"};
  const bool missing[] = {false, false, true};
  std::vector<ExampleColumn> columns = {
      {"w", Span<const std::string_view>(words), 3, 1, {}, {}},
      {"n", Span<const int64_t>(integers), 2, 1, splits, {missing, 3}}};
  REQUIRE_OK(PrepareExampleColumns(&columns));
  std::vector<std::vector<char>> rows(3);
  REQUIRE_OK(EncodeExamples(columns, 0, 3, [&](size_t row, size_t size) {
    rows[row].resize(size);
    return rows[row].data();
  }));
  const auto row = [&](int i) {
    return std::string(rows[i].begin(), rows[i].end());
  };
  REQUIRE(row(0) ==
          "\n\x24\n\x15\n\1n\x12\x10\x1a\x0e\n\x0c"
          "\xff\xff\xff\xff\xff\xff\xff\xff\xff\1\xac\2"
          "\n\x0b\n\1w\x12\6\n\4\n\2hi"s);
  REQUIRE(row(1) == "\n\x14\n\7\n\1n\x12\2\x1a\0\n\t\n\1w\x12\4\n\2\n\0"s);
  REQUIRE(row(2) == "\n\x13\n\5\n\1n\x12\0\n\n\n\1w\x12\5\n\3\n\1x"s);
}

TEST_CASE("RowSplitsOfSparse takes only lists") {
  std::vector<int64_t> splits;
  const auto split = [&](const std::vector<int64_t>& indices) {
    return RowSplitsOfSparse(indices, 3, 2, &splits);
  };
  REQUIRE_OK(split({0, 0, 2, 0, 2, 1}));
  REQUIRE(splits == std::vector<int64_t>{0, 1, 1, 3});
  REQUIRE_FAILS(split({0, 1}), "has a hole");
  REQUIRE_FAILS(split({3, 0}), "outside its shape");
  REQUIRE_FAILS(split({1, 0, 0, 0}), "out of order");
}

}  // namespace
}  // namespace tfco
