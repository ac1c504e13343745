// A search tree in two parts, neither of which needs a gather.
//
// The top is a binary tree, small enough for LookUp, that a vector of values
// descends together. Below it come layers of nodes with 16 keys and 17
// children, where one value is compared with a whole node at once.
//
// A value's position starts at 0, and each step turns it into
// position * children + keys passed. After the last step it is the bucket. With
// 60 boundaries b, two levels and one layer give 2 * 2 * 17 >= 61 buckets:
//
//   level 0                       b[33]
//   level 1           b[16]                     b[50]
//   layer     b[0..15]     b[17..32]    b[34..49]     b[51..59], 7 unused
//
// Unused keys are the greatest number. A value that passes one has passed all
// boundaries, so positions are capped at the last one that exists.

#ifndef TFCO_CC_CORE_BUCKETIZE_SEARCH_INL_H_
#define TFCO_CC_CORE_BUCKETIZE_SEARCH_INL_H_

#include "cc/core/simd/vector-inl.h"

namespace tfco {
namespace {

template <Side kSide, typename T>
class SearchTree {
 public:
  // Values take one step at a time, in blocks that stay in the L1 cache.
  static constexpr size_t kBlockSize = 512;

  explicit SearchTree(Span<const T> boundaries) : boundaries_(boundaries) {
    const size_t count = boundaries.size();
    // The fewest layers, then the fewest levels, that give count + 1 buckets.
    while (top_stride_ << kMaxLevels <= count) top_stride_ *= kChildren;
    while (top_stride_ << levels_ <= count) ++levels_;

    // LookUp reads a whole table, even from a level that is shorter.
    std::fill_n(top_, std::max<size_t>(1 << levels_, 2 * kMinTable), T{});
    for (size_t level = 0; level < levels_; ++level) {
      const size_t stride = top_stride_ << (levels_ - 1 - level);
      for (size_t i = 0; i < size_t{1} << level; ++i) {
        top_[(1 << level) + i] = KeyBefore((2 * i + 1) * stride);
      }
    }

    if (top_stride_ > 1) nodes_.reserve(count / kKeys + kMaxLayers);
    for (size_t stride = top_stride_ / kChildren; stride > 0;
         stride /= kChildren) {
      for (size_t first = 0; first <= count; first += stride * kChildren) {
        T* const keys = nodes_.emplace_back().keys;
        for (size_t k = 1; k < kChildren; ++k) {
          keys[k - 1] = KeyBefore(first + k * stride);
        }
      }
    }
  }

  // Takes at most kBlockSize values.
  void Search(Span<const T> values, int32_t nan_bucket,
              int32_t* __restrict buckets) const {
    DescendTop(values, buckets);
    const Node* layer = nodes_.data();
    for (size_t stride = top_stride_; stride > 1; stride /= kChildren) {
      const int32_t last_node = boundaries_.size() / stride;
      DescendLayer(layer, last_node, values, buckets);
      layer += last_node + 1;
    }
    // On the left side, no value passes an unused key, and NaN passes no key.
    if (kSide == Side::kLeft && nan_bucket == 0) return;
    const int32_t last_bucket = boundaries_.size();
    for (size_t i = 0; i < values.size(); ++i) {
      const int32_t bucket = std::min(buckets[i], last_bucket);
      buckets[i] = values[i] != values[i] ? nan_bucket : bucket;
    }
  }

 private:
  static constexpr uint32_t kKeys = 16, kChildren = kKeys + 1;
  static constexpr size_t kMaxLayers = 7;  // For kMaxBoundaries.
  static constexpr size_t kMinTable = kPermuteBytes / sizeof(T);
  static constexpr size_t kMaxLevels =
      1 + __builtin_ctzll(kMaxLookupBytes / sizeof(T));
  // Each level waits for the one before, so several vectors go together.
  static constexpr size_t kInFlight = 4;
  static constexpr size_t kGroupSize = kInFlight * kLanes<T>;

  struct alignas(64) Node {
    T keys[kKeys];
  };

  T KeyBefore(size_t bucket) const {
    return bucket <= boundaries_.size() ? boundaries_[bucket - 1]
                                        : kGreatest<T>;
  }

  template <size_t kLevel>
  TFCO_INLINE void DescendFrom(const Vector<T> (&values)[kInFlight],
                               Indices<T> (&positions)[kInFlight]) const {
    if constexpr (kLevel < kMaxLevels) {
      if (kLevel == levels_) return;
      const T* const table = top_ + (1 << kLevel);
      for (size_t v = 0; v < kInFlight; ++v) {
        const Vector<T> keys = kLevel == 0
                                   ? Broadcast(*table)
                                   : LookUp<1 << kLevel>(table, positions[v]);
        // A true comparison is -1.
        positions[v] +=
            positions[v] -
            (kSide == Side::kLeft ? keys < values[v] : keys <= values[v]);
      }
      DescendFrom<kLevel + 1>(values, positions);
    }
  }

  TFCO_INLINE void DescendGroup(const T* group, int32_t* found) const {
    Vector<T> values[kInFlight];
    Indices<T> positions[kInFlight] = {};
    for (size_t v = 0; v < kInFlight; ++v) {
      values[v] = Load(group + v * kLanes<T>);
    }
    DescendFrom<0>(values, positions);
    using Found = Vector<int32_t, kLanes<T> * sizeof(int32_t)>;
    for (size_t v = 0; v < kInFlight; ++v) {
      Store(found + v * kLanes<T>,
            __builtin_convertvector(positions[v], Found));
    }
  }

  void DescendTop(Span<const T> values, int32_t* __restrict positions) const {
    size_t i = 0;
    for (; i + kGroupSize <= values.size(); i += kGroupSize) {
      DescendGroup(&values[i], positions + i);
    }
    if (i == values.size()) return;
    T padded[kGroupSize] = {};
    int32_t found[kGroupSize];
    std::copy(&values[i], values.end(), padded);
    DescendGroup(padded, found);
    std::copy_n(found, values.size() - i, positions + i);
  }

  // All that can be done for many values at once is kept out of the middle
  // loop, which takes them one by one.
  static void DescendLayer(const Node* layer, int32_t last_node,
                           Span<const T> values,
                           int32_t* __restrict positions) {
    const size_t size = values.size();
    alignas(kVectorBytes) uint32_t starts[kBlockSize], passed[kBlockSize];
    for (size_t i = 0; i < size; ++i) {
      positions[i] = std::min(positions[i], last_node);
      starts[i] = positions[i] * kKeys;
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < size; ++i) {
      const T* const node = reinterpret_cast<const T*>(layer) + starts[i];
      Sixteen<T> keys, value;
      for (size_t v = 0; v < Sixteen<T>::kVectors; ++v) {
        keys.vectors[v] = Load(node + v * kLanes<T>);
        value.vectors[v] = Broadcast(values[i]);
      }
      passed[i] = kSide == Side::kLeft ? CountLess(keys, value)
                                       : kKeys - CountLess(value, keys);
    }
    for (size_t i = 0; i < size; ++i) {
      positions[i] = positions[i] * kChildren + passed[i];
    }
  }

  // Level d starts at 2^d.
  alignas(kVectorBytes) T top_[1 << kMaxLevels];
  Span<const T> boundaries_;
  size_t levels_ = 0;
  size_t top_stride_ = 1;  // Buckets under each position that the top ends in.
  Buffer<Node> nodes_;     // Layer after layer.
};

template <Side kSide, typename T>
void SearchInBlocks(Span<const T> boundaries, int32_t nan_bucket,
                    Span<const T> values, int32_t* buckets) {
  const SearchTree<kSide, T> tree(boundaries);
  for (size_t start = 0; start < values.size(); start += tree.kBlockSize) {
    const size_t size = std::min(tree.kBlockSize, values.size() - start);
    tree.Search(values.subspan(start, size), nan_bucket, buckets + start);
  }
}

template <typename T>
void SearchByTree(Span<const T> boundaries, Side side, int32_t nan_bucket,
                  Span<const T> values, int32_t* buckets) {
  if (side == Side::kLeft) {
    SearchInBlocks<Side::kLeft>(boundaries, nan_bucket, values, buckets);
  } else {
    SearchInBlocks<Side::kRight>(boundaries, nan_bucket, values, buckets);
  }
}

}  // namespace
}  // namespace tfco

#endif  // TFCO_CC_CORE_BUCKETIZE_SEARCH_INL_H_
