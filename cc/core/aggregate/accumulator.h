// One statistic, kept for every cell. A cell is a group or, in a column of
// vectors, one element of a group.
//
// NaN values and rows of weight 0 are skipped. A weight counts as that many
// copies of its row.

#ifndef TFCO_CC_CORE_AGGREGATE_ACCUMULATOR_H_
#define TFCO_CC_CORE_AGGREGATE_ACCUMULATOR_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "cc/core/aggregate/column.h"
#include "cc/core/aggregate/layout.h"
#include "cc/core/bytes.h"
#include "cc/core/span.h"
#include "cc/core/status.h"

namespace tfco {

using Cell = uint32_t;

// Up to kChunkRows values, each with its cell.
struct Entries {
  Span<const Cell> cells;
  Column values;
  Selection elements;  // Of `values`.
  Selection rows;      // The row that each comes from.
  // Null unless the statistic has them. There is a weight for each value, but
  // that of a NaN has not been checked. The columns are indexed by `rows`, and
  // may have nulls.
  const double* weights;
  const Column* order;
  const Column* partner;
  uint64_t first_row;  // The number in the stream of the batch's row 0.
};

// What each cell gives.
struct ResultKind {
  ColumnType type;
  std::optional<size_t> size;  // In elements. Not set if cells differ.
  // Integers have no NaN. If they stand for no value, only IsMissing tells.
  bool may_be_missing = false;
};

// Threads may call the const methods together. Once a method has failed or
// thrown, the accumulator is fit only to be destroyed.
class Accumulator {
 public:
  // What adding a value takes. Cheap is about what looking up its key does.
  enum class Work { kCheap, kCostly, kIndivisible };

  explicit Accumulator(ResultKind kind) : kind_(kind) {}
  virtual ~Accumulator() = default;

  const ResultKind& kind() const { return kind_; }

  // Adds empty cells until there are `cells`, and prepares for `lanes` threads.
  virtual void Grow(size_t cells, size_t lanes) = 0;

  // Unless the work is indivisible, threads may add to different cells at once,
  // each through a lane of its own. No result depends on the lane.
  virtual void Add(const Entries& entries, size_t lane) = 0;
  virtual Work work() const { return Work::kCostly; }

  virtual size_t ResultSize(Cell) const { return *kind_.size; }

  // Stores the results of `cells` one after another, strings as views of the
  // state. Fails if one does not fit its type.
  virtual Status Results(Span<const Cell> cells, void* out) const = 0;

  // Whether the cell's results mean nothing. Needs `may_be_missing`.
  virtual bool IsMissing(Cell) const { return false; }

  // Frees what it can of a cell that will not be used again.
  virtual void Release(Cell) {}

  // Makes a cell smaller, within the error that the statistic is allowed. With
  // `keep_exact`, only a cell that has given up its values already.
  virtual void Compact(Cell, bool /*keep_exact*/) {}

  virtual void Write(Cell cell, Conversions conversions,
                     ByteWriter* writer) const = 0;

  // Adds what Write wrote, as if its values came now. An empty cell becomes an
  // exact copy. The bytes are untrusted.
  virtual Status Merge(Cell cell, ByteReader* reader, Layout layout) = 0;

 private:
  const ResultKind kind_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_ACCUMULATOR_H_
