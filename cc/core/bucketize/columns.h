#ifndef TFCO_CC_CORE_BUCKETIZE_COLUMNS_H_
#define TFCO_CC_CORE_BUCKETIZE_COLUMNS_H_

#include "cc/core/bucketize/search.h"
#include "cc/core/buffer.h"

namespace tfco {

// SearchBuckets for whole rows of values, with boundaries for each column.
template <typename T>
void SearchBucketsByColumn(Span<const Span<const T>> boundaries, Side side,
                           int32_t nan_bucket, Span<const T> values,
                           int32_t* buckets) {
  const size_t width = boundaries.size();
  if (width == 1) {
    return SearchBuckets(boundaries[0], side, nan_bucket, values, buckets);
  }
  Buffer<T> column(values.size() / width);
  Buffer<int32_t> found(column.size());
  for (size_t c = 0; c < width; ++c) {
    for (size_t row = 0; row < column.size(); ++row) {
      column[row] = values[row * width + c];
    }
    SearchBuckets<T>(boundaries[c], side, nan_bucket, column, found.data());
    for (size_t row = 0; row < found.size(); ++row) {
      buckets[row * width + c] = found[row];
    }
  }
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_BUCKETIZE_COLUMNS_H_
