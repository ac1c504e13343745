// Compiles one loop for several sizes, and chooses a copy at run time.

#ifndef TFCO_CC_CORE_SPECIALIZE_H_
#define TFCO_CC_CORE_SPECIALIZE_H_

#include <cstddef>
#include <type_traits>

namespace tfco {

// A size that the compiler knows. It converts to size_t.
template <size_t kValue>
using Constant = std::integral_constant<size_t, kValue>;

// Calls `body(size)`, with a Constant if `size` lies in [kFirst, kLast]. A loop
// over a few elements otherwise costs several times its arithmetic.
template <size_t kFirst, size_t kLast, typename Body>
auto WithConstantSize(size_t size, const Body& body) {
  if constexpr (kFirst > kLast) {
    return body(size);
  } else {
    if (size == kFirst) return body(Constant<kFirst>());
    return WithConstantSize<kFirst + 1, kLast>(size, body);
  }
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_SPECIALIZE_H_
