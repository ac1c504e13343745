#ifndef TFCO_CC_CORE_BUCKETIZE_COLUMNS_H_
#define TFCO_CC_CORE_BUCKETIZE_COLUMNS_H_

#include <algorithm>

#include "cc/core/bucketize/search.h"
#include "cc/core/buffer.h"

namespace tfco {

// SearchBuckets with a wider result.
template <typename T>
void SearchBuckets(Span<const T> boundaries, Side side, int32_t nan_bucket,
                   Span<const T> values, int64_t* buckets) {
  Buffer<int32_t> found(values.size());
  SearchBuckets(boundaries, side, nan_bucket, values, found.data());
  std::copy(found.begin(), found.end(), buckets);
}

// SearchBuckets for whole rows of values, with boundaries for each column.
template <typename T, typename Bucket>
void SearchBucketsByColumn(Span<const Span<const T>> boundaries, Side side,
                           int32_t nan_bucket, Span<const T> values,
                           Bucket* buckets) {
  // Columns are copied out and back in bands, a tile of rows at a time, so that
  // each line of the cache is fetched once and not once for each column.
  constexpr size_t kBandWidth = 16, kTileRows = 64;
  const size_t width = boundaries.size(), rows = values.size() / width;
  if (width == 1) {
    return SearchBuckets(boundaries[0], side, nan_bucket, values, buckets);
  }
  Buffer<T> columns(std::min(width, kBandWidth) * rows);
  Buffer<int32_t> found(columns.size());
  for (size_t first = 0; first < width; first += kBandWidth) {
    const size_t count = std::min(kBandWidth, width - first);
    const auto for_each_cell = [&](auto visit) {
      for (size_t top = 0; top < rows; top += kTileRows) {
        const size_t bottom = std::min(top + kTileRows, rows);
        for (size_t c = 0; c < count; ++c) {
          for (size_t row = top; row < bottom; ++row) {
            visit(row * width + first + c, c * rows + row);
          }
        }
      }
    };
    for_each_cell([&](size_t in_rows, size_t in_band) {
      columns[in_band] = values[in_rows];
    });
    for (size_t c = 0; c < count; ++c) {
      SearchBuckets<T>(boundaries[first + c], side, nan_bucket,
                       {columns.data() + c * rows, rows},
                       found.data() + c * rows);
    }
    for_each_cell([&](size_t in_rows, size_t in_band) {
      buckets[in_rows] = found[in_band];
    });
  }
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_BUCKETIZE_COLUMNS_H_
