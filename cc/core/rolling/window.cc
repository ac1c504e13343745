#include "cc/core/rolling/window.h"

#include <cmath>

#include "cc/core/aggregate/sums.h"

namespace tfco {
namespace {

Time ExactSum(double a, double b) {
  CompensatedSum parts = {a, 0};
  parts.Add(b);
  return {parts.sum, std::isfinite(parts.error) ? parts.error : 0};
}

// `duration` is finite.
Time Minus(Time time, Time duration) {
  const Time rough = ExactSum(time.nearest, -duration.nearest);
  return ExactSum(rough.nearest, rough.rest + (time.rest - duration.rest));
}

}  // namespace

Status Clock::Check() const {
  if (type == ColumnType::kString || type == ColumnType::kBool) {
    return Status::Invalid("times must be numbers, got ", Name(type));
  }
  if (scale > 0) return {};
  return Status::Invalid("the scale of times must be positive, got ", scale);
}

Time Clock::TimeOf(int64_t word) const {
  if (IsInteger(type)) {
    const uint64_t bias = type == ColumnType::kUint64 ? uint64_t{1} << 63 : 0;
    const __int128_t ticks = (__int128_t{word} + bias) * scale;
    const auto nearest = static_cast<double>(ticks);
    if (std::abs(nearest) < 0x1p53) return {nearest};
    if (std::abs(nearest) > 0x1p126) return {nearest};
    return {nearest,
            static_cast<double>(ticks - static_cast<__int128_t>(nearest))};
  }
  double number;
  FromWorkingForm(word, ColumnType::kDouble, &number);
  const double nearest = number * scale;
  if (scale == 1 || std::isinf(nearest)) return {nearest};
  return {nearest, std::fma(number, scale, -nearest)};
}

Status Window::Check() const {
  if (!length.is_valid() || length.nearest < 0) {
    return Status::Invalid("window must be at least 0, got ", length.nearest);
  }
  if (!lag.is_valid() || lag.nearest < 0 || lag == kForever) {
    return Status::Invalid("lag must be finite and at least 0, got ",
                           lag.nearest);
  }
  return {};
}

Interval Window::SeenAt(const Clock& clock, int64_t word) const {
  // Floats with a scale stand for dates, which are compared exactly.
  const bool rounds = !IsInteger(clock.type) && clock.scale == 1;
  const auto minus = [=](Time time, Time duration) {
    return rounds ? Time{time.nearest - duration.nearest}
                  : Minus(time, duration);
  };
  const Time end = minus(clock.TimeOf(word), lag);
  return {is_all_the_past() ? kEarliest : minus(end, length), end};
}

}  // namespace tfco
