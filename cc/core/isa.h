// Run-time choice of instruction set.
//
// Vector code lives in *_avx2.cc files, inside `#if TFCO_HAS_AVX2`, in
// functions marked TFCO_AVX2. No file is compiled with -mavx2, so the linker
// can never pick a vector copy of an inline function for the portable path.

#ifndef TFCO_CC_CORE_ISA_H_
#define TFCO_CC_CORE_ISA_H_

#include "cc/core/status.h"

#if defined(__x86_64__)
#define TFCO_HAS_AVX2 1
#define TFCO_AVX2 __attribute__((target("avx2,popcnt")))
#define TFCO_AVX2_INLINE TFCO_AVX2 inline __attribute__((always_inline))
#else
#define TFCO_HAS_AVX2 0
#endif

namespace tfco {

enum class Isa { kPortable, kAvx2 };

struct NamedIsa {
  Isa isa;
  const char* name;
};
// From the narrowest to the widest, in the order of the enumerators.
inline constexpr NamedIsa kIsas[] = {{Isa::kPortable, "portable"},
                                     {Isa::kAvx2, "avx2"}};

// The widest that this CPU offers, up to the one that the environment variable
// TFCO_MAX_ISA named when the library was loaded.
Isa ActiveIsa();

// Fails if TFCO_MAX_ISA is set and is none of the names.
const Status& CheckIsaVariable();

// Takes the place of TFCO_MAX_ISA, so that tests can reach every path. Not
// thread-safe.
void LimitIsa(Isa limit);

}  // namespace tfco

#endif  // TFCO_CC_CORE_ISA_H_
