#include "cc/core/scalar_ops.h"

#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <type_traits>

#include "cc/core/aggregate/numeric_type.h"

namespace tfco {
namespace {

template <typename T>
constexpr bool kIsFloat = std::is_floating_point_v<T>;

template <typename T>
bool Store(T value, Scalar* result) {
  *result = Scalar::Of(value);
  return true;
}

template <typename T>
bool Store(std::optional<T> value, Scalar* result) {
  return value && Store(*value, result);
}

template <typename T, auto kFunction>
bool Unary(Scalar a, Scalar, Scalar, Scalar* result) {
  return Store(kFunction(a.As<T>()), result);
}

template <typename T, auto kFunction>
bool Binary(Scalar a, Scalar b, Scalar, Scalar* result) {
  return Store(kFunction(a.As<T>(), b.As<T>()), result);
}

bool Select(Scalar condition, Scalar a, Scalar b, Scalar* result) {
  *result = condition.bits ? a : b;
  return true;
}

// Integers wrap around. Of two NaNs the processor keeps the first, and a
// compiler may put either first.
template <typename Op, typename T>
std::optional<T> Arithmetic(T a, T b) {
  if constexpr (kIsFloat<T>) {
    if (std::isnan(a) && std::isnan(b)) return std::nullopt;
    return Op()(a, b);
  } else {
    return static_cast<T>(Op()(uint64_t(a), uint64_t(b)));
  }
}

template <typename Op, typename Result, typename T>
Result Apply(T a, T b) {
  return Op()(a, b);
}

template <typename T>
std::optional<T> Square(T a) {
  return Arithmetic<std::multiplies<>>(a, a);
}

template <typename T>
std::optional<T> SquaredDifference(T a, T b) {
  const std::optional<T> difference = Arithmetic<std::minus<>>(a, b);
  return difference ? Square(*difference) : std::nullopt;
}

template <typename T>
T Negate(T a) {
  if constexpr (kIsFloat<T>) {
    return -a;
  } else {
    return static_cast<T>(0 - uint64_t(a));
  }
}

template <typename T>
T Abs(T a) {
  if constexpr (kIsFloat<T>) {
    return std::fabs(a);
  } else {
    return a > 0 || std::is_unsigned_v<T> ? a : Negate(a);
  }
}

// The maximum, if `Precedes` is std::greater. One instruction flushes a
// subnormal result where another passes it on.
template <typename Precedes, typename T>
std::optional<T> Extreme(T a, T b) {
  const T result = Precedes()(a, b) ? a : b;
  if constexpr (kIsFloat<T>) {
    const auto bits = [](T value) { return Scalar::Of(value).bits; };
    if (std::isunordered(a, b) || (a == b && bits(a) != bits(b)) ||
        (result == 0 && bits(std::fabs(result)) != 0)) {
      return std::nullopt;
    }
  }
  return result;
}

template <typename T>
std::optional<T> FloorDiv(T a, T b) {
  if (b <= 0) return std::nullopt;
  return static_cast<T>(a / b - (a % b != 0 && !(a > 0)));
}

template <typename T>
std::optional<T> FloorMod(T a, T b) {
  if (b <= 0) return std::nullopt;
  const T remainder = a % b;
  return static_cast<T>(remainder == 0 || a > 0 ? remainder : remainder + b);
}

template <typename T>
std::optional<T> DivNoNan(T a, T b) {
  return b == 0 ? T{0} : Arithmetic<std::divides<>>(a, b);
}

template <typename T>
std::optional<T> Sqrt(T a) {
  return a > 0 ? std::optional(std::sqrt(a)) : std::nullopt;
}

// Between -1 and 1, routines differ on subnormals and on the sign of zero.
template <typename T>
std::optional<T> Floor(T a) {
  if (std::fabs(a) >= 1) return std::floor(a);
  return a > 0 ? std::optional<T>(0) : std::nullopt;
}

template <typename T>
bool IsNan(T a) {
  return std::isnan(a);
}

template <typename T>
bool IsFinite(T a) {
  return std::isfinite(a);
}

bool Not(bool a) { return !a; }

template <typename T>
T Zero(T) {
  return 0;
}

template <typename To, typename From>
std::optional<To> Cast(From a) {
  if constexpr (kIsFloat<From> && !kIsFloat<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (!(a >= From(Limits::min()) && a < From(Limits::max()))) {
      return std::nullopt;
    }
  }
  return static_cast<To>(a);
}

template <typename T>
ScalarOp FindFloatOp(std::string_view name) {
  if (name == "RealDiv" || name == "Div") {
    return Binary<T, Arithmetic<std::divides<>, T>>;
  }
  if (name == "DivNoNan") return Binary<T, DivNoNan<T>>;
  if (name == "Sqrt") return Unary<T, Sqrt<T>>;
  if (name == "Floor") return Unary<T, Floor<T>>;
  if (name == "IsNan") return Unary<T, IsNan<T>>;
  if (name == "IsFinite") return Unary<T, IsFinite<T>>;
  return nullptr;
}

template <typename T>
ScalarOp FindIntegerOp(std::string_view name) {
  if (name == "FloorDiv") return Binary<T, FloorDiv<T>>;
  if (name == "FloorMod") return Binary<T, FloorMod<T>>;
  if (name == "BitwiseAnd") return Binary<T, Apply<std::bit_and<>, T, T>>;
  if (name == "BitwiseOr") return Binary<T, Apply<std::bit_or<>, T, T>>;
  if (name == "BitwiseXor") return Binary<T, Apply<std::bit_xor<>, T, T>>;
  return nullptr;
}

template <typename Op, typename T>
constexpr ScalarOp kTest = Binary<T, Apply<Op, bool, T>>;

template <typename T>
ScalarOp FindNumberOp(std::string_view name) {
  if (name == "Add" || name == "AddV2") {
    return Binary<T, Arithmetic<std::plus<>, T>>;
  }
  if (name == "Sub") return Binary<T, Arithmetic<std::minus<>, T>>;
  if (name == "Mul") return Binary<T, Arithmetic<std::multiplies<>, T>>;
  if (name == "Square") return Unary<T, Square<T>>;
  if (name == "SquaredDifference") return Binary<T, SquaredDifference<T>>;
  if (name == "Neg") return Unary<T, Negate<T>>;
  if (name == "Abs") return Unary<T, Abs<T>>;
  if (name == "Maximum") return Binary<T, Extreme<std::greater<>, T>>;
  if (name == "Minimum") return Binary<T, Extreme<std::less<>, T>>;
  if (name == "Less") return kTest<std::less<>, T>;
  if (name == "LessEqual") return kTest<std::less_equal<>, T>;
  if (name == "Greater") return kTest<std::greater<>, T>;
  if (name == "GreaterEqual") return kTest<std::greater_equal<>, T>;
  if constexpr (kIsFloat<T>) {
    return FindFloatOp<T>(name);
  } else {
    return FindIntegerOp<T>(name);
  }
}

template <typename T>
ScalarOp FindOp(std::string_view name) {
  if (name == "Equal") return kTest<std::equal_to<>, T>;
  if (name == "NotEqual") return kTest<std::not_equal_to<>, T>;
  if (name == "Select" || name == "SelectV2") return Select;
  if (name == "ZerosLike") return Unary<T, Zero<T>>;
  if constexpr (std::is_same_v<T, bool>) {
    if (name == "LogicalAnd") return kTest<std::logical_and<>, T>;
    if (name == "LogicalOr") return kTest<std::logical_or<>, T>;
    if (name == "LogicalNot") return Unary<T, Not>;
    return nullptr;
  } else {
    return FindNumberOp<T>(name);
  }
}

}  // namespace

ScalarOp FindScalarOp(std::string_view name, ColumnType type) {
  ScalarOp op = nullptr;
  WithNumericType(type, [&](auto zero) { op = FindOp<decltype(zero)>(name); });
  return op;
}

ScalarOp FindScalarCast(ColumnType from, ColumnType to) {
  ScalarOp op = nullptr;
  if (from == to) return op;
  WithNumericType(from, [&](auto source) {
    using From = decltype(source);
    WithNumericType(to, [&](auto target) {
      op = Unary<From, Cast<decltype(target), From>>;
    });
  });
  return op;
}

}  // namespace tfco
