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

  // Writes column_bytes(rows) leaf numbers, of which the first `rows` count.
  void (*sweep)(Span<const SweepStep> steps, const int8_t* bytes, size_t rows,
                uint32_t* leaves);

  // Adds tree.leaf_values[leaves[i]] to each logits[i]. Returns false, changing
  // nothing, if the tree has too many leaves for that to pay.
  bool (*try_adding_leaves)(const SweptTree& tree, const uint32_t* leaves,
                            Span<float> logits);
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_SWEEP_ROUTINES_H_
