#include "cc/core/quantiles/bins.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <queue>
#include <utility>

namespace tfco {
namespace {

// A difference below this share of a sum of weights may be its rounding.
constexpr double kRoundingShare = 1e-10;

// One row of a summary.
struct Item {
  double known_weight;
  double gap_above;  // Of values that the summary dropped, at most.
  double weight;     // Between the cuts on its sides.
  bool is_heavy = false;
  bool starts_bin = false;
};

// Neighbouring items, and the bins that they share.
struct Run {
  double Weight() const {
    double sum = 0;
    for (const Item& item : items) sum += item.weight;
    return sum;
  }

  Span<Item> items;
  size_t num_bins;
};

// A cut is taken to lie in the middle of its gap. What is unknown about a row's
// own rank widens the gaps on both its sides, but is no weight.
template <typename Value>
std::vector<Item> ToItems(const Summary<Value, double>& rows) {
  const auto beyond_rounding = [&](double weight) {
    return weight > rows.back().max_rank * kRoundingShare ? weight : 0;
  };
  std::vector<Item> items;
  double gap_below = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const double gap = i + 1 < rows.size() ? Gap(rows[i], rows[i + 1]) : 0;
    const double unknown = rows[i].MaxWeightBelow() - rows[i].min_rank;
    const double dropped = beyond_rounding(gap_below / 2 + gap / 2 - unknown);
    items.push_back(
        {rows[i].weight, beyond_rounding(gap), rows[i].weight + dropped});
    gap_below = gap;
  }
  return items;
}

// Rule 3. An item goes to the side of a share's end that holds its middle.
void CutAtShares(const Run& run, double share) {
  size_t next = 0;
  double below = 0;
  for (size_t bin = 1; bin < run.num_bins; ++bin) {
    const size_t latest = run.items.size() - (run.num_bins - bin);
    do {
      below += run.items[next++].weight;
    } while (next < latest && below + run.items[next].weight / 2 < bin * share);
    run.items[next].starts_bin = true;
  }
}

// Each heavy item alone and the runs between them, with one bin each.
std::vector<Run> SplitAtHeavyItems(Span<Item> items) {
  std::vector<Run> parts;
  for (size_t start = 0, end = 1; start < items.size(); start = end++) {
    if (!items[start].is_heavy) {
      while (end < items.size() && !items[end].is_heavy) ++end;
    }
    parts.push_back({items.subspan(start, end - start), 1});
  }
  return parts;
}

// For more parts than bins: the lightest runs join their lighter neighbours.
// Fewer items are heavy than there are bins, so no two have to share one.
void JoinLightestRuns(const std::vector<Run>& parts, size_t num_bins) {
  std::vector<std::pair<double, size_t>> runs;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!parts[i].items[0].is_heavy) runs.emplace_back(parts[i].Weight(), i);
  }
  std::sort(runs.begin(), runs.end());
  runs.resize(parts.size() - num_bins);
  for (const auto& [weight, i] : runs) {
    const bool joins_next =
        i == 0 ||
        (i + 1 < parts.size() && parts[i + 1].Weight() < parts[i - 1].Weight());
    parts[i + joins_next].items[0].starts_bin = false;
  }
}

// Hands each spare bin to the part where it most lowers the sum of the squared
// weights of all bins: by w^2 / (b (b + 1)), for a weight of w in b bins.
void ShareSpareBins(size_t num_spare, std::vector<Run>* parts) {
  std::vector<double> weights;
  std::priority_queue<std::pair<double, size_t>> by_gain;
  const auto offer = [&](size_t i) {
    const double bins = (*parts)[i].num_bins;
    if (bins == (*parts)[i].items.size()) return;
    by_gain.emplace(weights[i] / std::sqrt(bins * (bins + 1)), i);
  };
  for (size_t i = 0; i < parts->size(); ++i) {
    weights.push_back((*parts)[i].Weight());
    offer(i);
  }
  for (; num_spare > 0; --num_spare) {
    const size_t i = by_gain.top().second;
    by_gain.pop();
    ++(*parts)[i].num_bins;
    offer(i);
  }
}

// Rules 2 to 4. Take weights 1 1 1 1 12 4 1 1 in 5 bins, a share of 4.4. The 12
// is heavy and takes a bin, and the runs on its sides get two each. The rule
// then holds for each run, where the 4 is heavy in its turn: 11|11|12|4|11.
void MarkBinStarts(Span<Item> items, size_t num_bins) {
  std::vector<Run> waiting = {{items, std::min(num_bins, items.size())}};
  while (!waiting.empty()) {
    const Run run = waiting.back();
    waiting.pop_back();
    if (run.num_bins <= 1) continue;
    const double share = run.Weight() / run.num_bins;
    size_t num_heavy = 0;
    for (Item& item : run.items) {
      item.is_heavy = item.known_weight > share * (1 + kRoundingShare) &&
                      ++num_heavy < run.num_bins;
    }
    if (num_heavy == 0) {
      CutAtShares(run, share);
      continue;
    }
    std::vector<Run> parts = SplitAtHeavyItems(run.items);
    for (size_t i = 1; i < parts.size(); ++i) {
      parts[i].items[0].starts_bin = true;
    }
    if (parts.size() > run.num_bins) {
      JoinLightestRuns(parts, run.num_bins);
    } else {
      ShareSpareBins(run.num_bins - parts.size(), &parts);
      waiting.insert(waiting.end(), parts.begin(), parts.end());
    }
  }
}

// Rule 5 works on the floats that TensorFlow tells apart: no subnormals.
using FloatLimits = std::numeric_limits<float>;

template <typename Value>
float ToFloat(Value value) {
  const float rounded = value;
  return std::abs(rounded) < FloatLimits::min() ? 0 : rounded;
}

float NextFloat(float value, float direction) {
  if (value == 0) return direction * FloatLimits::min();
  return ToFloat(std::nextafter(value, direction * FloatLimits::infinity()));
}

// Rounding takes infinity for the power of two after the largest float.
double Midpoint(double low, double high) {
  return (std::max(low, -0x1p128) + std::min(high, 0x1p128)) / 2;
}

// Holds every double and every int64.
using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64);

// Takes in the numbers above `edge`, and `edge` itself if `inclusive`.
BinBoundary BoundaryAt(Exact edge, bool inclusive) {
  double for_floats = edge;
  if (inclusive ? for_floats < edge : for_floats <= edge) {
    for_floats = std::nextafter(for_floats, HUGE_VAL);
  }
  const Exact whole = inclusive ? std::ceil(edge) : std::floor(edge) + 1;
  return {for_floats,
          static_cast<int64_t>(std::clamp<Exact>(whole, INT64_MIN, INT64_MAX))};
}

enum class Place { kMiddle, kJustAboveLow, kJustBelowHigh };

// A boundary in (low, high], at a point where rounding to float32 changes.
template <typename Value>
BinBoundary BoundaryBetween(Value low, Value high, Place place) {
  const float lowest = NextFloat(ToFloat(low), 1), highest = ToFloat(high);
  if (ToFloat(low) < highest) {
    const float middle =
        std::clamp(ToFloat(Midpoint(ToFloat(low), highest)), lowest, highest);
    const float first_above = place == Place::kJustAboveLow    ? lowest
                              : place == Place::kJustBelowHigh ? highest
                                                               : middle;
    const double edge = Midpoint(NextFloat(first_above, -1), first_above);
    const bool rounds_up = ToFloat(edge) == first_above;
    // Only doubles in the range of subnormal floats can be on the wrong side.
    if ((rounds_up ? Exact(low) < edge : Exact(low) <= edge) &&
        (rounds_up ? edge <= Exact(high) : edge < Exact(high))) {
      return BoundaryAt(edge, rounds_up);
    }
  }
  // Just above 0 lies a subnormal, which would compare as 0.
  const bool hugs_low = place == Place::kJustAboveLow && low != 0;
  return hugs_low ? BoundaryAt(low, false) : BoundaryAt(high, true);
}

}  // namespace

template <typename Value>
std::vector<BinBoundary> BinBoundaries(const Summary<Value, double>& rows,
                                       size_t num_bins) {
  std::vector<Item> items = ToItems(rows);
  MarkBinStarts(items, num_bins);
  std::vector<BinBoundary> boundaries;
  for (size_t i = 1; i < items.size(); ++i) {
    if (!items[i].starts_bin) continue;
    // Values that the summary dropped must stay out of a heavy value's bin.
    const Item &low = items[i - 1], &high = items[i];
    const Place place = low.gap_above == 0 ? Place::kMiddle
                        : low.is_heavy     ? Place::kJustAboveLow
                        : high.is_heavy    ? Place::kJustBelowHigh
                                           : Place::kMiddle;
    boundaries.push_back(
        BoundaryBetween(rows[i - 1].value, rows[i].value, place));
  }
  return boundaries;
}

template std::vector<BinBoundary> BinBoundaries(const Summary<float, double>&,
                                                size_t);
template std::vector<BinBoundary> BinBoundaries(const Summary<double, double>&,
                                                size_t);
template std::vector<BinBoundary> BinBoundaries(const Summary<int64_t, double>&,
                                                size_t);

}  // namespace tfco
