// Writes the rows of columns as serialized tf.train.Example messages.

#ifndef TFCO_CC_CORE_EXAMPLES_H_
#define TFCO_CC_CORE_EXAMPLES_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <variant>
#include <vector>

#include "cc/core/span.h"
#include "cc/core/status.h"

namespace tfco {

// Protobuf parses no longer message.
constexpr size_t kMaxExampleBytes = (size_t{1} << 31) - 1;

// One feature of all rows. It owns nothing.
struct ExampleColumn {
  std::string_view key;
  std::variant<Span<const int64_t>, Span<const float>,
               Span<const std::string_view>>
      values;
  // The values are items of `width` values each. Row i has item i or, with
  // `row_splits`, the items from row_splits[i] up to row_splits[i + 1].
  size_t num_items = 0;
  size_t width = 1;
  Span<const int64_t> row_splits;
  // Empty, or true for each row that gets a feature without any list. A parser
  // gives such a row the default value, which it does not for an empty list.
  Span<const bool> missing;

  size_t num_rows() const {
    return row_splits.empty() ? num_items : row_splits.size() - 1;
  }
};

// Finds the row splits of a sparse matrix from its (row, column) pairs. They
// must be in order and fill each row from the left, as a list has no holes.
Status RowSplitsOfSparse(Span<const int64_t> indices, int64_t num_rows,
                         int64_t num_columns, std::vector<int64_t>* row_splits);

// Checks that there is a column, that the keys are distinct, and that all
// columns are well formed and have one number of rows. Sorts them by key.
Status PrepareExampleColumns(std::vector<ExampleColumn>* columns);

// Writes rows [begin, end) of prepared columns, each to the `size` bytes that
// `allocate(row, size)` returns. Features are in the columns' order and numbers
// are packed. Fails for a row of more than kMaxExampleBytes, before allocating
// it. Threads may share the columns.
Status EncodeExamples(Span<const ExampleColumn> columns, size_t begin,
                      size_t end,
                      const std::function<char*(size_t, size_t)>& allocate);

}  // namespace tfco

#endif  // TFCO_CC_CORE_EXAMPLES_H_
