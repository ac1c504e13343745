#ifndef TFCO_CC_CORE_PLAIN_ZERO_H_
#define TFCO_CC_CORE_PLAIN_ZERO_H_

#include <cmath>
#include <limits>
#include <type_traits>

namespace tfco {

// Turns -0 and subnormals, which kernels compare as equal to 0, into 0. Equal
// values then have equal bits.
template <typename Value>
Value WithPlainZero(Value value) {
  if constexpr (std::is_integral_v<Value>) {
    return value;
  } else {
    return std::abs(value) < std::numeric_limits<Value>::min() ? 0 : value;
  }
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_PLAIN_ZERO_H_
