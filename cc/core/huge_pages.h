#ifndef TFCO_CC_CORE_HUGE_PAGES_H_
#define TFCO_CC_CORE_HUGE_PAGES_H_

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace tfco {

// Asks the system to back the memory with pages of 2 MiB, if it holds any.
inline void AdviseHugePages([[maybe_unused]] void* memory,
                            [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kPage = 2 << 20;
  if (size < 2 * kPage) return;
  const size_t skipped = -reinterpret_cast<uintptr_t>(memory) % kPage;
  madvise(static_cast<char*>(memory) + skipped,
          (size - skipped) / kPage * kPage, MADV_HUGEPAGE);
#endif
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_HUGE_PAGES_H_
