// Sums of doubles that lose less than plain addition does.

#ifndef TFCO_CC_CORE_AGGREGATE_SUMS_H_
#define TFCO_CC_CORE_AGGREGATE_SUMS_H_

#include <cmath>
#include <cstdint>

namespace tfco {

// A sum that carries its own rounding error along (Knuth's two-sum).
struct CompensatedSum {
  void Add(double term) {
    const double next = sum + term;
    const double taken = next - sum;
    // Were this an addition too, GCC would do both in one vector, and the next
    // sum would have to wait for this error.
    error -= ((next - taken) - sum) + (taken - term);
    sum = next;
  }

  void Merge(const CompensatedSum& other) {
    Add(other.sum);
    error += other.error;
  }

  // An infinite sum makes the error NaN.
  double total() const { return std::isfinite(error) ? sum + error : sum; }

  double sum;
  double error;
};

// A CompensatedSum that may pass the largest double and come back, in the same
// two numbers. While it is out there, they hold it times 2^-1000:
//
//   sum     a NaN, whose low 32 bits are the rounding error as a float
//   error   the sum
//
// No CompensatedSum looks like that, since a NaN sum makes its error NaN.
struct UnboundedSum {
  void Add(double term) {
    CompensatedSum next = parts;
    next.Add(term);
    if (__builtin_expect(std::isnan(next.error), false)) {
      next = AddScaled(parts, {term, 0});
    }
    parts = next;
  }

  void Merge(const UnboundedSum& other) {
    CompensatedSum next = parts;
    next.Merge(other.parts);
    parts = std::isnan(next.error) ? AddScaled(parts, other.parts) : next;
  }

  double DividedBy(double divisor) const {
    const double total = parts.total();
    return std::isfinite(total) ? total / divisor : DivideScaled(divisor);
  }

  [[gnu::cold]] static CompensatedSum AddScaled(CompensatedSum a,
                                                CompensatedSum b);
  [[gnu::cold]] double DivideScaled(double divisor) const;

  CompensatedSum parts;
};

// A sum of products that neither overflows nor underflows on the way: it stands
// for `scaled` times 2^exponent. While terms are of any ordinary size, the
// exponent stays 0 and this costs what a CompensatedSum does.
struct WideSum {
  // Leaves room for 2^63 terms above, and for their rounding errors below.
  static constexpr double kOrdinary = 0x1p900;

  // Adds value * factor * further * 2^power.
  void Add(double value, double factor = 1, double further = 1, int power = 0) {
    if (power == 0 && TryAdd(value, factor, further)) return;
    Merge(Product(value, factor, further, power));
  }

  // Adds the product only if it and the sum are of ordinary size.
  bool TryAdd(double value, double factor, double further) {
    const double term = value * factor * further;
    const double size = std::abs(term);
    const bool is_ordinary =
        size < kOrdinary && (size > 1 / kOrdinary || value == 0);
    if (exponent != 0 || !is_ordinary) return false;
    scaled.Add(term);
    return true;
  }

  void Merge(const WideSum& other) {
    if (other.scaled.sum == 0 && other.scaled.error == 0) return;
    const double size = std::abs(scaled.sum) + std::abs(other.scaled.sum);
    const bool is_ordinary = size < kOrdinary / 4 && size > 4 / kOrdinary;
    if (exponent != 0 || other.exponent != 0 || !is_ordinary) {
      return MergeScaled(other);
    }
    scaled.Merge(other.scaled);
  }

  double total() const;

  double DividedBy(const WideSum& divisor) const {
    const double quotient = scaled.total() / divisor.scaled.total();
    const bool is_plain = exponent == 0 && divisor.exponent == 0;
    return is_plain && std::isnormal(quotient) ? quotient
                                               : DivideScaled(divisor);
  }

  void MergeScaled(WideSum other);
  double DivideScaled(const WideSum& divisor) const;

  static WideSum Product(double a, double b, double c, int exponent);
  // The square root of the product.
  static WideSum GeometricMean(const WideSum& a, const WideSum& b);

  CompensatedSum scaled;
  int64_t exponent;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_SUMS_H_
