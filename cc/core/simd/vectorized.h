// For plain loops, which the compiler vectorizes by itself.

#ifndef TFCO_CC_CORE_SIMD_VECTORIZED_H_
#define TFCO_CC_CORE_SIMD_VECTORIZED_H_

#include "cc/core/simd/isa.h"

namespace tfco {

#if defined(__x86_64__)
template <typename Body>
[[gnu::flatten, gnu::target("avx2")]] auto InlinedForAvx2(const Body& body) {
  return body();
}
#endif

// Calls the lambda `body`. On x86-64, every vector path runs a copy for AVX2,
// since the compiler's default lacks most integer operations. On Arm the
// default is NEON.
template <typename Body>
auto Vectorized(const Body& body) {
#if defined(__x86_64__)
  if (ActiveIsa().routines) return InlinedForAvx2(body);
#endif
  return body();
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_SIMD_VECTORIZED_H_
