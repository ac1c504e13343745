// The sweep of sweep.h, which exists in vector form only, in sweep-inl.h.

#ifndef TFCO_CC_CORE_TREES_SWEEP_ROUTINES_H_
#define TFCO_CC_CORE_TREES_SWEEP_ROUTINES_H_

#include <cstdint>

#include "cc/core/span.h"
#include "cc/core/trees/sweep.h"

namespace tfco {

// `rows` is at most kBlockRows throughout.
struct SweepRoutines {
  // The bytes that each column takes: `rows` or more, and at most kBlockRows.
  size_t (*column_bytes)(size_t rows);

  // Writes the columns for the rows from `first` on, one after the other.
  void (*narrow)(Span<const ByteColumn> columns, Span<const Feature> features,
                 size_t first, size_t rows, int8_t* bytes);

  // Prepares each of `columns` and the one after it, which must be the same
  // wrapping column, for the steps of sets.
  void (*prepare_for_sets)(Span<const uint32_t> columns, size_t rows,
                           int8_t* bytes);

  // Writes column_bytes(rows) leaf numbers, of which the first `rows` count.
  void (*sweep)(Span<const SweepStep> steps, Span<const SweepSet> sets,
                const int8_t* bytes, size_t rows, uint32_t* leaves);

  // Sweeps kBlockRows rows, and adds each one's leaf to its sum. It takes up to
  // 128 leaves, and is null where try_adding_leaves is faster.
  void (*sweep_and_add)(Span<const SweepStep> steps, Span<const SweepSet> sets,
                        const int8_t* bytes, Span<const LeafTables> leaves,
                        float* sums);
};

template <typename T>
struct LeafRoutines {
  // Adds values[leaves[i]] to each sums[i]. Returns false, changing nothing, if
  // there are too many values for that to pay.
  bool (*try_adding_leaves)(Span<const T> values, const uint32_t* leaves,
                            Span<T> sums);
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_SWEEP_ROUTINES_H_
