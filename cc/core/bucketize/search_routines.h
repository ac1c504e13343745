// The parts of SearchBuckets with a vector form, in search-inl.h and
// table-inl.h.

#ifndef TFCO_CC_CORE_BUCKETIZE_SEARCH_ROUTINES_H_
#define TFCO_CC_CORE_BUCKETIZE_SEARCH_ROUTINES_H_

#include <cstdint>

#include "cc/core/bucketize/search.h"
#include "cc/core/bucketize/table.h"

namespace tfco {

template <typename T>
struct SearchRoutines {
  // As SearchBuckets, after building a tree of the boundaries.
  void (*search_by_tree)(Span<const T> boundaries, Side side,
                         int32_t nan_bucket, Span<const T> values,
                         int32_t* buckets);

  // As DirectTable::LookUp.
  size_t (*look_up_cells)(const DirectTable<T>& table, Side side,
                          int32_t nan_bucket, const T* values, int32_t* buckets,
                          OpenBits& open);

  // From how many boundaries on the table is faster than the tree.
  size_t min_table_boundaries;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_BUCKETIZE_SEARCH_ROUTINES_H_
