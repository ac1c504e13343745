// Rows on their way into an aggregation: checking them, and spreading vectors
// and ragged rows into single values.

#ifndef TFCO_CC_CORE_AGGREGATE_BATCH_H_
#define TFCO_CC_CORE_AGGREGATE_BATCH_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/aggregate/accumulator.h"
#include "cc/core/aggregate/group_table.h"
#include "cc/core/aggregate/plan.h"
#include "cc/core/aggregate/text.h"
#include "cc/core/parallel.h"

namespace tfco {

// The threads that the caller lends.
struct Workers {
  size_t count = 1;  // With the caller's own.
  Scheduler schedule;
};

struct BatchColumn {
  size_t rows() const { return splits.empty() ? size : splits.size() - 1; }

  Column elements;
  size_t size;  // In values, each of which may be a vector.
  // If not empty, row i has the values from splits[i] up to splits[i + 1].
  Span<const int64_t> splits = {};
  std::shared_ptr<const Text> owner = {};  // Of `elements.text`.
};

struct Batch {
  const BatchColumn& operator[](size_t i) const { return columns[i]; }

  // One for each column of the plan, of which there is at least one.
  std::vector<BatchColumn> columns;
  uint64_t first_row = 0;  // Its number in the stream.
};

// Demands equal lengths, sound splits and text, and a finite weight that is not
// negative beside every value that is no null.
Status CheckBatch(const AggregatePlan& plan, const Batch& batch,
                  const Workers& workers = {});

// Calls `visit(Entries)` with the values that `statistic` has in the selected
// rows, in order and a chunk at a time. Leaves out those marked as missing.
// Element j of a vector of width w goes to cell w * group + j. So with width 2,
// the rows [a, b] of group 3 and [c, missing] of group 0 give
//
//   value   a   b   c
//   cell    6   7   0
template <typename Visit>
void ForEachChunk(const AggregatePlan& plan,
                  const AggregatePlan::Statistic& statistic, const Batch& batch,
                  Selection rows, const GroupId* groups, const Visit& visit) {
  // To count rows is to count strings that are never missing.
  const BatchColumn no_values = {{ColumnType::kString, {}}, 0};
  const BatchColumn& column =
      statistic.values ? batch[*statistic.values] : no_values;
  const auto elements_of = [&](std::optional<size_t> index) {
    return index ? &batch[*index].elements : nullptr;
  };
  const auto emit = [&](const Cell* cells, Selection elements,
                        Selection their_rows) {
    double scratch[kChunkRows];
    const auto weights = statistic.weights;
    visit(Entries{
        {cells, elements.size},
        column.elements,
        elements,
        their_rows,
        weights ? ToWorkingForm(batch[*weights].elements, their_rows, scratch)
                : nullptr,
        elements_of(statistic.order),
        elements_of(statistic.partner),
        batch.first_row});
  };
  const size_t width = plan.WidthOf(statistic);
  const bool* const missing = column.elements.missing;
  const bool is_ragged = !column.splits.empty();
  if (width == 1 && !is_ragged && !missing) return emit(groups, rows, rows);

  Cell cells[kChunkRows];
  size_t elements[kChunkRows], their_rows[kChunkRows];
  size_t count = 0;
  const auto flush = [&] {
    emit(cells, Selection::Of(elements, count),
         Selection::Of(their_rows, count));
  };
  for (size_t i = 0; i < rows.size; ++i) {
    const size_t row = rows[i];
    const size_t end = width * (is_ragged ? column.splits[row + 1] : row + 1);
    size_t element = width * (is_ragged ? column.splits[row] : row);
    for (size_t j = 0; element < end; ++element) {
      cells[count] = width * groups[i] + j;
      elements[count] = element;
      their_rows[count] = row;
      count += !(missing && missing[element]);
      if (++j == width) j = 0;
      if (count < kChunkRows) continue;
      flush();
      count = 0;
    }
  }
  if (count > 0) flush();
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_BATCH_H_
