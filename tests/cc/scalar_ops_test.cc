// tests/data/test_group_by_bits.py compares each op with TensorFlow's kernel.
// Here, under the sanitizers, no operands may have undefined behaviour.

#include "cc/core/scalar_ops.h"

#include <cmath>
#include <limits>
#include <optional>

#include "tests/cc/testing.h"

namespace tfco {
namespace {

template <typename T>
std::optional<T> Apply(const char* name, ColumnType type, T a, T b = 0) {
  const ScalarOp op = FindScalarOp(name, type);
  REQUIRE((op != nullptr));
  Scalar result;
  if (!op(Scalar::Of(a), Scalar::Of(b), {}, &result)) return std::nullopt;
  return result.As<T>();
}

TEST_CASE("integer scalars wrap around, and round down") {
  constexpr int32_t kMin = std::numeric_limits<int32_t>::min();
  constexpr ColumnType kType = ColumnType::kInt32;
  CHECK(Apply("AddV2", kType, kMin, -1) == -(kMin + 1));
  CHECK(Apply("Mul", kType, kMin, -1) == kMin);
  CHECK(Apply("Neg", kType, kMin) == kMin);
  CHECK(Apply("Abs", kType, kMin) == kMin);
  CHECK(Apply("FloorDiv", kType, -7, 2) == -4);
  CHECK(Apply("FloorMod", kType, -7, 2) == 1);
  CHECK(Apply<uint16_t>("Square", ColumnType::kUint16, 65535) == 1);
}

TEST_CASE("scalar ops decline what only TensorFlow's kernel can tell") {
  constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
  CHECK(!Apply<int64_t>("FloorDiv", ColumnType::kInt64, 1, 0));
  CHECK(!Apply<int64_t>("FloorMod", ColumnType::kInt64, kMin, -1));
  CHECK(!Apply("Maximum", ColumnType::kFloat, 0.0f, -0.0f));
  CHECK(!Apply("AddV2", ColumnType::kFloat, NAN, -NAN));
  CHECK((FindScalarOp("Exp", ColumnType::kFloat) == nullptr));

  const ScalarOp cast = FindScalarCast(ColumnType::kFloat, ColumnType::kInt32);
  Scalar result;
  for (const float value : {0x1p31f, -0x1p32f, INFINITY, NAN}) {
    CHECK(!cast(Scalar::Of(value), {}, {}, &result));
  }
  REQUIRE(cast(Scalar::Of(-2.9f), {}, {}, &result));
  CHECK(result.As<int32_t>() == -2);
}

}  // namespace
}  // namespace tfco
