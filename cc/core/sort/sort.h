#ifndef TFCO_CC_CORE_SORT_SORT_H_
#define TFCO_CC_CORE_SORT_SORT_H_

#include <cstdint>

#include "cc/core/buffer.h"
#include "cc/core/span.h"

namespace tfco {

// Sorts `keys`, none of them NaN, and moves `weights` along unless it is null.
//
// The order of equal keys can show in a summary: in the sign of a zero, and in
// the rounding of a sum of three or more weights. Wherever it can, it is the
// order that TensorFlow 2.8.4 gets from libstdc++'s std::sort, on every CPU.
//
// Throws std::length_error for 2^32 keys or more.
template <typename Key, typename Weight>
void Sort(Span<Key> keys, Weight* weights);

// The offsets at which runs of equal keys start, and then the number of keys,
// which is from 1 to 2^32 - 1.
template <typename Key>
Buffer<uint32_t> FindRuns(Span<const Key> sorted);

}  // namespace tfco

#endif  // TFCO_CC_CORE_SORT_SORT_H_
