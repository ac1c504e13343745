// TensorFlow's elementwise ops on single numbers, with the bits of its kernels.
//
// An op declines any operands whose result is an error or could depend on the
// compiler: a division by zero, a cast out of range, the maximum of 0 and -0,
// the sum of two NaNs. The caller then runs TensorFlow's kernel.

#ifndef TFCO_CC_CORE_SCALAR_OPS_H_
#define TFCO_CC_CORE_SCALAR_OPS_H_

#include <cstdint>
#include <cstring>
#include <string_view>

#include "cc/core/aggregate/column.h"

namespace tfco {

// A number or a bool of any ColumnType, in the first bytes. The rest are zero.
struct Scalar {
  template <typename T>
  static Scalar Of(T value) {
    Scalar scalar;
    std::memcpy(&scalar.bits, &value, sizeof value);
    return scalar;
  }

  // `size` is 1, 2, 4 or 8.
  static Scalar Load(const void* data, size_t size) {
    const auto load = [data](auto word) {
      std::memcpy(&word, data, sizeof word);
      return Of(word);
    };
    if (size == 8) return load(uint64_t());
    if (size == 4) return load(uint32_t());
    return size == 2 ? load(uint16_t()) : load(uint8_t());
  }

  void Store(void* data, size_t size) const {
    const auto store = [data](auto word) {
      std::memcpy(data, &word, sizeof word);
    };
    if (size == 8) return store(bits);
    if (size == 4) return store(As<uint32_t>());
    return size == 2 ? store(As<uint16_t>()) : store(As<uint8_t>());
  }

  template <typename T>
  T As() const {
    T value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }

  uint64_t bits = 0;
};

// Ignores the operands that it does not have. Returns false to decline.
using ScalarOp = bool (*)(Scalar a, Scalar b, Scalar c, Scalar* result);

// The op that TensorFlow calls `name`, with `type` as its attribute T, or null.
ScalarOp FindScalarOp(std::string_view name, ColumnType type);

// Null if either type is no number, or if they are the same.
ScalarOp FindScalarCast(ColumnType from, ColumnType to);

}  // namespace tfco

#endif  // TFCO_CC_CORE_SCALAR_OPS_H_
