#include "cc/core/aggregate/sums.h"

#include <algorithm>

#include "cc/core/bytes.h"

namespace tfco {
namespace {

// No sum comes near these bounds, but a stored one may claim anything.
int Exponent(const WideSum& sum) {
  return std::clamp<int64_t>(sum.exponent, -16384, 16384);
}

// Takes the power of two out of `number` and adds it to `exponent`.
double Mantissa(double number, int* exponent) {
  if (!std::isfinite(number)) return number;
  int power;
  number = std::frexp(number, &power);
  *exponent += power;
  return number;
}

bool IsZero(const WideSum& sum) {
  return sum.scaled.sum == 0 && sum.scaled.error == 0;
}

// The power of two of the sum's larger part.
int Magnitude(const WideSum& sum) {
  int magnitude = Exponent(sum);
  Mantissa(std::max(std::abs(sum.scaled.sum), std::abs(sum.scaled.error)),
           &magnitude);
  return magnitude;
}

CompensatedSum ScaledTo(int exponent, const WideSum& sum) {
  const int shift = Exponent(sum) - exponent;
  return {std::ldexp(sum.scaled.sum, shift),
          std::ldexp(sum.scaled.error, shift)};
}

// Of an UnboundedSum.
constexpr double kScale = 0x1p1000;
constexpr uint64_t kQuietNaN = 0x7FF8'0000'0000'0000;

CompensatedSum ScaledDown(CompensatedSum parts) {
  if (std::isnan(parts.sum) && std::isfinite(parts.error)) {
    const auto low_bits = static_cast<uint32_t>(BitCast<uint64_t>(parts.sum));
    return {parts.error, BitCast<float>(low_bits)};
  }
  return {parts.sum / kScale, parts.error / kScale};
}

}  // namespace

CompensatedSum UnboundedSum::AddScaled(CompensatedSum a, CompensatedSum b) {
  CompensatedSum both = ScaledDown(a);
  both.Merge(ScaledDown(b));
  if (!std::isfinite(both.error)) return both;  // A term was infinite.
  CompensatedSum rounded = {both.sum, 0};
  rounded.Add(both.error);
  if (std::isfinite(rounded.sum * kScale)) {
    return {rounded.sum * kScale, rounded.error * kScale};
  }
  const auto low_bits = BitCast<uint32_t>(static_cast<float>(rounded.error));
  return {BitCast<double>(kQuietNaN | low_bits), rounded.sum};
}

double UnboundedSum::DivideScaled(double divisor) const {
  return ScaledDown(parts).total() / divisor * kScale;
}

WideSum WideSum::Product(double a, double b, double c, int exponent) {
  double product = 1;
  for (const double factor : {a, b, c}) product *= Mantissa(factor, &exponent);
  return {{product, 0}, exponent};
}

WideSum WideSum::GeometricMean(const WideSum& a, const WideSum& b) {
  int exponent = Exponent(a) + Exponent(b);
  double product = 1;
  for (const WideSum* sum : {&a, &b}) {
    product *= Mantissa(sum->scaled.total(), &exponent);
  }
  return {{std::sqrt(std::ldexp(product, exponent % 2)), 0}, exponent / 2};
}

void WideSum::MergeScaled(WideSum other) {
  if (IsZero(*this)) {
    *this = other;
    return;
  }
  const int ordinary = std::ilogb(kOrdinary);
  const int magnitude = std::max(Magnitude(*this), Magnitude(other));
  // The larger goes to the top of the range, to leave most room for the other.
  const int common = std::abs(magnitude) < ordinary ? 0 : magnitude - ordinary;
  *this = {ScaledTo(common, *this), common};
  scaled.Merge(ScaledTo(common, other));
}

double WideSum::total() const {
  return std::ldexp(scaled.total(), Exponent(*this));
}

double WideSum::DivideScaled(const WideSum& divisor) const {
  int above = Exponent(*this), below = Exponent(divisor);
  const double quotient = Mantissa(scaled.total(), &above) /
                          Mantissa(divisor.scaled.total(), &below);
  return std::ldexp(quotient, above - below);
}

}  // namespace tfco
