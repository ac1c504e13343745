#include "cc/core/quantiles/sketch.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "cc/core/plain_zero.h"
#include "cc/core/quantiles/compaction.h"
#include "cc/core/quantiles/counting.h"
#include "cc/core/simd/vectorized.h"

namespace tfco {
namespace {

// Stored sketches are validated against these, so they are part of the format.
constexpr double kFirstTolerance = 1.0 / 4;
constexpr double kTolerancePerLevel = 1.0 / 32;
constexpr double kChunkTimesEpsilon = 64;
constexpr double kMinChunkSize = 1 << 10;
constexpr double kMaxChunkSize = 1 << 30;
static_assert(kMinChunkSize * (uint64_t{1} << (kMaxSketchLevels - 1)) ==
              kMaxSketchValues);
static_assert(kFirstTolerance + (kMaxSketchLevels - 1) * kTolerancePerLevel <
              2);

// A packed row of floats takes up to 16 bytes, so 600 of them fit in 10 kB.
constexpr double kCompactRowsTimesEpsilon = 6;

template <typename Value>
bool IsNan(Value value) {
  return value != value;
}

// The first row whose share of the ranks, which ends in the middle of the gap
// after it, reaches `rank`.
template <typename Value>
Value ValueAtRank(const Summary<Value, double>& rows, double rank) {
  size_t first = 0, last = rows.size() - 1;
  while (first < last) {
    const size_t i = (first + last) / 2;
    if (MiddleOfGap(rows[i], rows[i + 1]) < rank) {
      first = i + 1;
    } else {
      last = i;
    }
  }
  return rows[first].value;
}

template <typename Value>
void FillWithNan(Span<Value> out) {
  std::fill(out.begin(), out.end(), std::numeric_limits<Value>::quiet_NaN());
}

// Grows by doubling, as push_back does.
template <typename T>
void ReserveAtLeast(size_t size, size_t limit, Buffer<T>* buffer) {
  if (size <= buffer->capacity()) return;
  buffer->reserve(std::clamp(2 * buffer->capacity(), size, limit));
}

constexpr Thinning kNoThinning = {std::numeric_limits<int64_t>::max(), 0};

// May reorder `values` and `weights`.
template <typename Value>
Summary<Value, double> SummarizeChunk(Buffer<Value>& values,
                                      Buffer<double>& weights,
                                      const Thinning& thinning) {
  Summary<Value, double> summary;
  if (weights.empty() && TrySummarizingByCounting<Value>(values, &summary)) {
    thinning.Apply(0, &summary);
  } else {
    thinning.Summarize<Value, double>(
        values, weights.empty() ? nullptr : weights.data(), 1, &summary);
  }
  return summary;
}

}  // namespace

template <typename Value>
Thinning QuantileSketch<Value>::thinning() const {
  const double tolerance = kFirstTolerance * epsilon_;
  const double rows =
      std::min<double>(std::ceil(1 / tolerance), kMaxSketchValues);
  return {static_cast<int64_t>(rows), tolerance, kTolerancePerLevel * epsilon_,
          kMaxSketchLevels - 1};
}

// Rounded up to a power of two, which the sorting network takes unpadded.
template <typename Value>
size_t QuantileSketch<Value>::chunk_size() const {
  const uint64_t size =
      std::clamp(kChunkTimesEpsilon / epsilon_, kMinChunkSize, kMaxChunkSize);
  return size_t{1} << (64 - __builtin_clzll(size - 1));
}

template <typename Value>
Status QuantileSketch<Value>::CheckRoom(uint64_t count, double weight) const {
  if (count > kMaxSketchValues - count_ - missing_count_) {
    return Status::Invalid("a sketch takes at most 2^62 values; it has ",
                           count_ + missing_count_, " and got ", count,
                           " more");
  }
  if (!(total_weight() + weight <= kMaxSketchWeight)) {
    return Status::Invalid("weights may total at most ", kMaxSketchWeight,
                           ", got ", total_weight() + weight);
  }
  return {};
}

template <typename Value>
void QuantileSketch<Value>::Add(Value value, double weight) {
  Add({&value, 1}, {&weight, 1});
}

template <typename Value>
void QuantileSketch<Value>::Add(Span<const Value> values,
                                Span<const double> weights) {
  const size_t full = chunk_size();
  const size_t weight_step = weights.size() > 1;
  for (size_t start = 0, count; start < values.size(); start += count) {
    count = std::min(values.size() - start, full - chunk_.size());
    const Span<const Value> part = values.subspan(start, count);
    const size_t old_size = chunk_.size();
    if (chunk_weights_.empty() && weight_step == 0 && weights[0] == 1) {
      AppendUnweighted(part);
    } else {
      AppendWeighted(part, &weights[start * weight_step], weight_step);
    }
    count_ += chunk_.size() - old_size;
    if (chunk_.size() == full) FlushChunk();
  }
}

template <typename Value>
bool QuantileSketch<Value>::Reserve(size_t count, bool weighted) {
  const size_t size = chunk_.size() + count, full = chunk_size();
  if (size >= full) return false;
  ReserveAtLeast(size, full, &chunk_);
  if (weighted || !chunk_weights_.empty()) {
    ReserveAtLeast(size, full, &chunk_weights_);
  }
  return true;
}

template <typename Value>
void QuantileSketch<Value>::AppendUnweighted(Span<const Value> values) {
  const size_t old_size = chunk_.size();
  chunk_.resize(old_size + values.size());
  const auto added = chunk_.begin() + old_size;
  // Noting NaN on the way keeps the usual case to one vectorized pass.
  const bool has_nan = Vectorized([values, added = &*added] {
    std::conditional_t<sizeof(Value) == 4, int32_t, int64_t> found = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const Value value = values[i];
      added[i] = WithPlainZero(value);
      found |= IsNan(value) ? -1 : 0;
    }
    return found != 0;
  });
  if (has_nan) {
    const auto is_nan = [](Value value) { return IsNan(value); };
    chunk_.erase(std::remove_if(added, chunk_.end(), is_nan), chunk_.end());
  }
  missing_count_ += old_size + values.size() - chunk_.size();
  chunk_weight_ = chunk_.size();
}

template <typename Value>
void QuantileSketch<Value>::AppendWeighted(Span<const Value> values,
                                           const double* weights,
                                           size_t weight_step) {
  size_t size = chunk_.size();
  // Both before either is resized, so that a failure leaves them in step.
  ReserveAtLeast(size + values.size(), chunk_size(), &chunk_);
  ReserveAtLeast(size + values.size(), chunk_size(), &chunk_weights_);
  chunk_weights_.resize(size, 1);
  chunk_weights_.resize(size + values.size());
  chunk_.resize(size + values.size());
  double sum = chunk_weight_;
  for (const Value value : values) {
    if (IsNan(value)) {
      ++missing_count_;
    } else if (*weights >= std::numeric_limits<double>::min()) {
      chunk_[size] = WithPlainZero(value);
      chunk_weights_[size++] = *weights;
      sum += *weights;
    }
    weights += weight_step;
  }
  chunk_.resize(size);
  chunk_weights_.resize(size);
  chunk_weight_ = sum;
}

template <typename Value>
void QuantileSketch<Value>::FlushChunk() {
  Rows summary = SummarizeChunk(chunk_, chunk_weights_, thinning()), scratch;
  Carry(thinning(), 0, &summary, &scratch, &levels_);
  chunk_.clear();
  chunk_weights_.clear();
  chunk_weight_ = 0;
}

template <typename Value>
double QuantileSketch<Value>::total_weight() const {
  double total = chunk_weight_;
  for (const auto& rows : levels_) total += rows ? rows->back().max_rank : 0;
  return total;
}

template <typename Value>
Status QuantileSketch<Value>::CheckMergeable(
    const QuantileSketch& other) const {
  return CheckRoom(other.count_ + other.missing_count_, other.total_weight());
}

template <typename Value>
void QuantileSketch<Value>::Merge(const QuantileSketch& other) {
  if (other.levels_.empty() &&
      Reserve(other.chunk_.size(), !other.chunk_weights_.empty())) {
    return MergeInPlace(other);
  }
  QuantileSketch merged = *this;
  merged.MergeInPlace(other);
  *this = std::move(merged);
}

template <typename Value>
void QuantileSketch<Value>::MergeInPlace(const QuantileSketch& other) {
  Rows carry, scratch;
  for (size_t level = 0; level < other.levels_.size(); ++level) {
    if (!other.levels_[level]) continue;
    carry = *other.levels_[level];
    Carry(thinning(), level, &carry, &scratch, &levels_);
  }
  count_ += other.count_ - other.chunk_.size();
  missing_count_ += other.missing_count_;
  const double one = 1;
  Add(other.chunk_, other.chunk_weights_.empty()
                        ? Span(&one, 1)
                        : Span<const double>(other.chunk_weights_));
}

template <typename Value>
size_t QuantileSketch<Value>::CompactRows() const {
  return std::min<double>(std::ceil(kCompactRowsTimesEpsilon / epsilon_),
                          kMaxSketchValues);
}

template <typename Value>
void QuantileSketch<Value>::Compact(bool keep_exact) {
  if (keep_exact && levels_.empty()) return;
  Rows rows = FinalSummary();
  if (rows.empty()) return;
  // The same sum, rounded as total_weight() has given it so far.
  const double total = rows.back().max_rank = total_weight();
  const Thinning limits = thinning();
  CompactSummary(CompactRows(), limits.ToleranceAt(limits.top_level) * total,
                 RankUnit(total, epsilon_), &rows);
  const double widest = WidestGap(rows) / total;
  size_t level = 0;
  while (level < limits.top_level && limits.ToleranceAt(level) < widest) {
    ++level;
  }

  QuantileSketch compacted(epsilon_);
  compacted.count_ = count_;
  compacted.missing_count_ = missing_count_;
  compacted.levels_.resize(level + 1);
  // A copy, which has no spare capacity.
  compacted.levels_[level] = std::make_shared<const Rows>(rows);
  if (compacted.StoredSize() < StoredSize()) *this = std::move(compacted);
}

template <typename Value>
size_t QuantileSketch<Value>::StoredSize() const {
  std::string bytes;
  ByteWriter writer(&bytes);
  Write(&writer);
  return bytes.size();
}

template <typename Value>
Summary<Value, double> QuantileSketch<Value>::FinalSummary() const {
  Buffer<Value> values = chunk_;
  Buffer<double> weights = chunk_weights_;
  return MergeLevels(levels_, SummarizeChunk(values, weights, kNoThinning));
}

template <typename Value>
void QuantileSketch<Value>::Quantiles(Span<const double> fractions,
                                      Span<Value> out) const {
  const Rows rows = FinalSummary();
  if (rows.empty()) return FillWithNan(out);
  for (size_t i = 0; i < fractions.size(); ++i) {
    // Rounding can hide a light minimum or maximum from the ranks.
    out[i] = fractions[i] == 0 ? rows.front().value
             : fractions[i] == 1
                 ? rows.back().value
                 : ValueAtRank(rows, fractions[i] * rows.back().max_rank);
  }
}

template <typename Value>
void QuantileSketch<Value>::Boundaries(Span<Value> out) const {
  const Rows rows = FinalSummary();
  if (rows.empty()) return FillWithNan(out);
  // Multiplying first keeps a whole rank whole. The scale, a power of two,
  // keeps the product finite.
  const double scale = rows.back().max_rank > 1 ? 0x1p-32 : 1;
  const double total = rows.back().max_rank * scale;
  for (size_t i = 0; i < out.size(); ++i) {
    out[i] = ValueAtRank(rows, (i + 1) * total / (out.size() + 1) / scale);
  }
}

template <typename Value>
QuantileSketch<double> QuantileSketch<Value>::AsDoubles() const {
  QuantileSketch<double> wide(epsilon_);
  wide.count_ = count_;
  wide.missing_count_ = missing_count_;
  wide.chunk_.assign(chunk_.begin(), chunk_.end());
  wide.chunk_weights_ = chunk_weights_;
  wide.chunk_weight_ = chunk_weight_;
  wide.levels_.resize(levels_.size());
  for (size_t level = 0; level < levels_.size(); ++level) {
    if (!levels_[level]) continue;
    auto rows = std::make_shared<Summary<double, double>>();
    for (const auto& [value, weight, min_rank, max_rank] : *levels_[level]) {
      rows->push_back({static_cast<double>(value), weight, min_rank, max_rank});
    }
    wide.levels_[level] = std::move(rows);
  }
  return wide;
}

template class QuantileSketch<float>;
template class QuantileSketch<double>;
template class QuantileSketch<int64_t>;

}  // namespace tfco
