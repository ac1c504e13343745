#ifndef TFCO_CC_CORE_AGGREGATE_LARGE_VECTOR_H_
#define TFCO_CC_CORE_AGGREGATE_LARGE_VECTOR_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "cc/core/huge_pages.h"

namespace tfco {

template <typename T>
struct HugePageAllocator : std::allocator<T> {
  template <typename U>
  struct rebind {
    using other = HugePageAllocator<U>;
  };
  T* allocate(size_t count) {
    T* const memory = std::allocator<T>::allocate(count);
    AdviseHugePages(memory, count * sizeof(T));
    return memory;
  }
};

// For an array with an element for each group. It is read at random, and with
// small pages nearly every read would miss the TLB as well as the cache.
template <typename T>
using LargeVector = std::vector<T, HugePageAllocator<T>>;

// In elements of a chunk: enough to cover a read from main memory.
inline constexpr size_t kPrefetchDistance = 32;

template <typename T>
bool StaysInCache(const LargeVector<T>& elements) {
  return elements.size() <= (256 << 10) / sizeof(T);
}

// Call on reaching `indices[i]`, to have a later element in the cache.
template <typename T, typename Indices>
void PrefetchAhead(const LargeVector<T>& elements, const Indices& indices,
                   size_t i) {
  if (!StaysInCache(elements) && i + kPrefetchDistance < indices.size()) {
    __builtin_prefetch(&elements[indices[i + kPrefetchDistance]]);
  }
}

// An element of more than 16 bytes may lie in several cache lines.
template <typename T>
void PrefetchWhole(const T* element) {
  const char* const bytes = reinterpret_cast<const char*>(element);
  for (size_t i = 0; i < sizeof(T); i += 64) __builtin_prefetch(bytes + i);
  if (sizeof(T) > 16) __builtin_prefetch(bytes + sizeof(T) - 1);
}

// Calls `visit(elements[indices[i]], i)` for each i in turn, and prefetches.
template <typename T, typename Indices, typename Visit>
void ForEachIndexed(LargeVector<T>& elements, Indices indices, Visit visit) {
  T* const data = elements.data();
  size_t i = 0;
  if (!StaysInCache(elements)) {
    for (; i + kPrefetchDistance < indices.size(); ++i) {
      PrefetchWhole(data + indices[i + kPrefetchDistance]);
      visit(data[indices[i]], i);
    }
  }
  for (; i < indices.size(); ++i) visit(data[indices[i]], i);
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_LARGE_VECTOR_H_
