// What the file of an instruction set starts with.
//
// Between TFCO_BEGIN_TARGET and TFCO_END_TARGET, functions may use the named
// instructions. Only *-inl.h files are included there, and all that they define
// is private to the file. Whatever else they need is included here, before the
// region, and no file is compiled with a flag such as -mavx2. So the linker can
// never give the portable path a vector copy of an inline function.

#ifndef TFCO_CC_CORE_SIMD_TARGET_H_
#define TFCO_CC_CORE_SIMD_TARGET_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "cc/core/buffer.h"
#include "cc/core/bytes.h"
#include "cc/core/simd/routines.h"
#include "cc/core/span.h"

#define TFCO_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define TFCO_BEGIN_TARGET(features)                                   \
  TFCO_PRAGMA(clang attribute push(__attribute__((target(features))), \
                                   apply_to = function))
#define TFCO_END_TARGET TFCO_PRAGMA(clang attribute pop)
#else
#define TFCO_BEGIN_TARGET(features) \
  TFCO_PRAGMA(GCC push_options) TFCO_PRAGMA(GCC target(features))
#define TFCO_END_TARGET TFCO_PRAGMA(GCC pop_options)
#endif

// For small steps whose vectors have to stay in registers.
#define TFCO_INLINE inline __attribute__((always_inline))

namespace tfco {

// For each byte, the positions of its set bits.
inline constexpr auto kSetBitPositions = [] {
  std::array<std::array<uint8_t, 8>, 256> table{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0, found = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) table[byte][found++] = bit;
    }
  }
  return table;
}();

}  // namespace tfco

#endif  // TFCO_CC_CORE_SIMD_TARGET_H_
