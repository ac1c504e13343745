#include "cc/core/stock_math.h"

#include <cmath>
#include <limits>
#include <vector>

#include "tests/cc/testing.h"

namespace tfco {
namespace {

TEST_CASE("Exp is accurate at every length") {
  for (size_t size = 0; size < 170; ++size) {
    std::vector<float> values(size), results(size);
    for (size_t i = 0; i < size; ++i) values[i] = 1.01f * i - 85;
    ExpLikeStock(values, results.data());
    for (size_t i = 0; i < size; ++i) {
      REQUIRE(std::abs(results[i] / std::exp(double{values[i]}) - 1) < 2e-7);
    }
  }
}

TEST_CASE("Exp of values out of range") {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<float> values = {NAN,        kInfinity, 1e30f, 89,
                                     -kInfinity, -1e30f,    0,     -0.0f};
  std::vector<float> results(values.size());
  ExpLikeStock(values, results.data());
  REQUIRE(std::isnan(results[0]));
  for (int i : {1, 2, 3}) REQUIRE(results[i] == kInfinity);
  for (int i : {4, 5}) REQUIRE(results[i] < std::numeric_limits<float>::min());
  for (int i : {6, 7}) REQUIRE(results[i] == 1);
}

}  // namespace
}  // namespace tfco
