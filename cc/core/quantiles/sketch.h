// Weighted quantiles of a stream, within a rank error that holds for any input
// order, any weights and any order of merging.
//
// Values are buffered, and each full chunk becomes a summary that enters the
// levels. Level k tolerates gaps of (1/4 + k/32) epsilon of its weight. A
// summary there stands for at least 2^k chunks, so no level passes 52, no gap
// passes 2 epsilon, and a query, which is off by at most half a gap, is within
// epsilon. The extra 1/32 a level is what lets thinning bound the rows.

#ifndef TFCO_CC_CORE_QUANTILES_SKETCH_H_
#define TFCO_CC_CORE_QUANTILES_SKETCH_H_

#include <cstdint>

#include "cc/core/bytes.h"
#include "cc/core/quantiles/checks.h"
#include "cc/core/quantiles/levels.h"
#include "cc/core/status.h"

namespace tfco {

constexpr uint64_t kMaxSketchValues = uint64_t{1} << 62;
constexpr size_t kMaxSketchLevels = 53;
constexpr double kMaxSketchWeight = 1e308;

// Value is float, double or int64_t. The result depends on the sequence of
// values and merges alone, not on how values are batched. Memory is allocated
// as values arrive. Not thread-safe.
template <typename Value>
class QuantileSketch {
 public:
  using value_type = Value;

  // `epsilon` must pass CheckEpsilon.
  explicit QuantileSketch(double epsilon) : epsilon_(epsilon) {}

  double total_weight() const;
  uint64_t missing_count() const { return missing_count_; }

  // Whether `count` more values of `weight` in all stay within the limits.
  Status CheckRoom(uint64_t count, double weight) const;

  // Weights must pass CheckWeights and CheckRoom. NaN is counted as missing, a
  // value of weight 0 is dropped, and -0 and subnormals become 0. If an
  // allocation fails, the sketch is valid and has gained some first values.
  void Add(Value value, double weight);
  // `weights` holds one for all values or one for each.
  void Add(Span<const Value> values, Span<const double> weights);

  // Returns true after making sure that adding `count` values will allocate
  // nothing, or false if they may fill a chunk. Changes no content.
  bool Reserve(size_t count, bool weighted);

  // `other` is another sketch of the same epsilon, and must pass the check. If
  // an allocation fails, nothing changes.
  Status CheckMergeable(const QuantileSketch& other) const;
  void Merge(const QuantileSketch& other);

  // For each fraction f, the smallest value whose cumulative weight reaches
  // f of the total, give or take epsilon of the total. Fractions 0 and 1 are
  // exact, and all are for up to 4 / epsilon distinct values. An empty sketch
  // gives NaN, or 0 for integers.
  void Quantiles(Span<const double> fractions, Span<Value> out) const;

  // The quantiles at 1/n, ..., (n-1)/n for n = out.size() + 1.
  void Boundaries(Span<Value> out) const;

  // All that the sketch knows, as one summary.
  Summary<Value, double> FinalSummary() const;

  // The sketch of the same values as doubles, which must hold them exactly.
  QuantileSketch<double> AsDoubles() const;

  // The state without epsilon, as docs/quantiles.md lays it out. Read validates
  // it, and leaves the sketch as it was on failure.
  void Write(ByteWriter* writer) const;
  Status Read(ByteReader* reader);

 private:
  template <typename>
  friend class QuantileSketch;

  using Rows = Summary<Value, double>;

  Thinning thinning() const;
  size_t chunk_size() const;
  void AppendUnweighted(Span<const Value> values);
  void AppendWeighted(Span<const Value> values, const double* weights,
                      size_t weight_step);
  void FlushChunk();
  void MergeInPlace(const QuantileSketch& other);
  Status Validate() const;

  double epsilon_;
  uint64_t count_ = 0;  // Of the values kept.
  uint64_t missing_count_ = 0;
  Buffer<Value> chunk_;
  Buffer<double> chunk_weights_;  // Empty until a value comes with its own.
  double chunk_weight_ = 0;       // Their sum.
  Levels<Value, double> levels_;
};

extern template class QuantileSketch<float>;
extern template class QuantileSketch<double>;
extern template class QuantileSketch<int64_t>;

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_SKETCH_H_
