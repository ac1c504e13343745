// The part of SearchBuckets that has a vector form, in search-inl.h.

#ifndef TFCO_CC_CORE_BUCKETIZE_SEARCH_ROUTINES_H_
#define TFCO_CC_CORE_BUCKETIZE_SEARCH_ROUTINES_H_

#include <cstdint>

#include "cc/core/bucketize/search.h"

namespace tfco {

template <typename T>
struct SearchRoutines {
  // As SearchBuckets, after building a tree of the boundaries.
  void (*search_by_tree)(Span<const T> boundaries, Side side,
                         int32_t nan_bucket, Span<const T> values,
                         int32_t* buckets);
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_BUCKETIZE_SEARCH_ROUTINES_H_
