// The state behind every statistic that asks about ranks.
//
// A sketch for each cell would cost 100 bytes and several allocations before it
// held anything. So a cell keeps its values in a chain, and gets a sketch only
// when they would soon fill the sketch's first chunk. Up to there a sketch is
// exact too, so no result shows which form a cell is in.

#ifndef TFCO_CC_CORE_AGGREGATE_CELL_SKETCHES_H_
#define TFCO_CC_CORE_AGGREGATE_CELL_SKETCHES_H_

#include <deque>
#include <memory>

#include "cc/core/aggregate/chains.h"
#include "cc/core/aggregate/large_vector.h"
#include "cc/core/aggregate/statistic.h"
#include "cc/core/quantiles/sketch.h"

namespace tfco {

struct CellSketchOptions {
  ColumnType type;  // Of the values.
  bool weighted;
  double epsilon;
};

// Value is float, double or int64_t. A statistic derives from this class and
// writes its Results from Sketch.
template <typename Value>
class CellSketches : public Accumulator {
 public:
  CellSketches(const CellSketchOptions& options, ResultKind kind);

  void Grow(size_t cells, size_t lanes) final;
  void Add(const Entries& entries, size_t lane) final;
  bool IsMissing(Cell cell) const final {
    return values_[cell].size() == 0 &&
           !(large_[cell] && large_[cell]->weight > 0);
  }
  void Release(Cell cell) final { large_[cell].reset(); }
  void Compact(Cell cell, bool keep_exact) final;
  void Write(Cell cell, Conversions conversions,
             ByteWriter* writer) const final;
  Status Merge(Cell cell, ByteReader* reader, Layout layout) final;

 protected:
  // Gives a sketch of all the cell's values. Fails if they weigh too much.
  Status Sketch(Cell cell, QuantileSketch<Value>* sketch) const;

  // Gives all the cell's values, if they are few and have no weights.
  bool TryValues(Cell cell, Buffer<Value>* values) const;

  const CellSketchOptions options_;

 private:
  struct Large {
    QuantileSketch<Value> sketch;
    double weight;  // Goes on growing where the sketch has to stop.
  };

  void Append(Cell cell, Value value, double weight, BlockArena& arena);
  void DrainIfLong(Cell cell, BlockArena& arena);
  void Drain(Cell cell, BlockArena& arena);
  void AddChained(Cell cell, Large* large) const;
  Status MergeLarge(Cell cell, ByteReader* reader, uint8_t format);

  const size_t max_chained_;
  std::deque<BlockArena> arenas_;  // One for each lane.
  // The values that came after those of the cell's sketch, if it has one.
  LargeVector<Chain<Value>> values_;
  LargeVector<Chain<double>> weights_;  // Empty unless weighted.
  LargeVector<std::unique_ptr<Large>> large_;
};

extern template class CellSketches<float>;
extern template class CellSketches<double>;
extern template class CellSketches<int64_t>;

// Makes Statistic<Value>(CellSketchOptions, arguments...) for the values' type.
// The first parameter is epsilon.
template <template <typename> typename Statistic, typename... Arguments>
Status MakeOnSketches(const StatisticOptions& use,
                      std::unique_ptr<Accumulator>* made,
                      const Arguments&... arguments) {
  const CellSketchOptions options = {*use.values, use.weighted,
                                     use.parameters[0]};
  TFCO_RETURN_IF_ERROR(CheckEpsilon(options.epsilon));
  if (IsInteger(options.type)) {
    *made = std::make_unique<Statistic<int64_t>>(options, arguments...);
  } else if (options.type == ColumnType::kFloat) {
    *made = std::make_unique<Statistic<float>>(options, arguments...);
  } else {
    *made = std::make_unique<Statistic<double>>(options, arguments...);
  }
  return {};
}

// The same, with the further parameters as fractions.
template <template <typename> typename Statistic>
Status MakeAtFractions(const StatisticOptions& use,
                       std::unique_ptr<Accumulator>* made) {
  const auto fractions = use.parameters.subspan(1, use.parameters.size() - 1);
  TFCO_RETURN_IF_ERROR(CheckFractions(fractions));
  return MakeOnSketches<Statistic>(use, made, fractions);
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_CELL_SKETCHES_H_
