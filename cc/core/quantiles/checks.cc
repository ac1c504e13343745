#include "cc/core/quantiles/checks.h"

#include <limits>
#include <string>

namespace tfco {
namespace {

// The index of the first number outside [0, high], or the size.
size_t FirstOutside(Span<const double> numbers, double high) {
  size_t i = 0;
  while (i < numbers.size() && numbers[i] >= 0 && numbers[i] <= high) ++i;
  return i;
}

// Element 7 of shape [4, 3] is "2, 1".
std::string IndexText(size_t element, Span<const int64_t> shape) {
  std::string inner;
  for (size_t axis = shape.size(); axis > 1; element /= shape[--axis]) {
    inner = ", " + std::to_string(element % shape[axis - 1]) + inner;
  }
  return std::to_string(element) + inner;
}

}  // namespace

Status CheckEpsilon(double epsilon) {
  if (epsilon >= std::numeric_limits<double>::min() && epsilon < 1) return {};
  return Status::Invalid("epsilon must be above 0 and below 1, got ", epsilon);
}

Status CheckWeights(Span<const double> weights, Span<const int64_t> shape) {
  const size_t i = FirstOutside(weights, std::numeric_limits<double>::max());
  if (i == weights.size()) return {};
  return Status::Invalid(
      "weights must be finite and not negative, but weights[",
      IndexText(i, shape), "] is ", weights[i]);
}

Status CheckFractions(Span<const double> fractions, Span<const int64_t> shape) {
  const size_t i = FirstOutside(fractions, 1);
  if (i == fractions.size()) return {};
  return Status::Invalid("fractions must be between 0 and 1, but fractions[",
                         IndexText(i, shape), "] is ", fractions[i]);
}

Status CheckQuerySize(int64_t results_per_column, int64_t columns) {
  constexpr int64_t kMaxResults = 1 << 28;
  if (columns == 0 || results_per_column <= kMaxResults / columns) return {};
  return Status::Invalid("a call gives at most ", kMaxResults,
                         " results, but this one asks for ", columns, " times ",
                         results_per_column);
}

}  // namespace tfco
