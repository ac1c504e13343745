// Weighted quantiles of a stream, within a rank error that holds for any input
// order, any weights and any order of merging.
//
// The invariant: each value is either in the buffered chunk or in the summary
// of one level. That summary's bounds on ranks are true, and at level k no gap
// passes (1/4 + k/32) epsilon of its weight. There is no level above 52.
// Merging summaries adds their gaps and their weights, so in all of them
// together no gap passes 15/8 epsilon of the total. A query is off by at most
// half a gap.
//
// - Update: a full chunk becomes a summary that enters level 0.
// - Merge: the other sketch's summaries enter the levels that they were in.
// - Two summaries that meet in a level merge, and are thinned for the next one.
//   The extra 1/32 is what lets that drop rows. Level 52 carries into itself.
// - Compact: all become one summary, which is thinned no further than level 52
//   allows, and enters the lowest level that allows its gaps.
//
// So only the size depends on the history. Without compaction, a summary at
// level k stands for at least 2^k chunks, and memory is logarithmic.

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
constexpr uint8_t kSketchFormat = 2;  // The version that is written.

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

  // Shrinks the sketch to CompactRows() rows, spending as little error as that
  // takes. It keeps more only once no error is left to spend, which takes
  // about 20 generations of merging compacted equals. A sketch whose bytes
  // would not shrink is left alone, and with `keep_exact` so is one that still
  // has all its values. If an allocation fails, nothing changes.
  void Compact(bool keep_exact = false);
  size_t CompactRows() const;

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

  // The state without epsilon, as docs/reference/sketch-bytes.md lays it out.
  // Read takes any version from 1 to kSketchFormat. It validates the state, and
  // leaves the sketch as it was on failure.
  void Write(ByteWriter* writer) const;
  Status Read(ByteReader* reader, uint32_t version = kSketchFormat);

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
  size_t StoredSize() const;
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
