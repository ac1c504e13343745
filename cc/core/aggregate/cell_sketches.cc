#include "cc/core/aggregate/cell_sketches.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tfco {
namespace {

// A sketch's chunk has at least 64 / epsilon values, and at least 1,024.
size_t MaxChained(double epsilon) {
  return std::clamp(64 / epsilon, 1024.0, 16384.0) - Chain<float>::kMaxBlock;
}

// A cell that has a sketch needs only enough values to repay a call to it.
constexpr size_t kMaxChainedBesideSketch = 200;

}  // namespace

template <typename Value>
CellSketches<Value>::CellSketches(const CellSketchOptions& options,
                                  ResultKind kind)
    : Accumulator(kind),
      options_(options),
      max_chained_(MaxChained(options.epsilon)) {}

template <typename Value>
void CellSketches<Value>::Grow(size_t cells, size_t lanes) {
  if (arenas_.size() < lanes) arenas_.resize(lanes);
  values_.resize(cells);
  if (options_.weighted) weights_.resize(cells);
  large_.resize(cells);
}

template <typename Value>
inline void CellSketches<Value>::Append(Cell cell, Value value, double weight,
                                        BlockArena& arena) {
  if (std::isnan(value) || weight == 0) return;
  Chain<Value>& values = values_[cell];
  if (values.full()) DrainIfLong(cell, arena);
  values.Append(value, arena);
  if (options_.weighted) weights_[cell].Append(weight, arena);
}

template <typename Value>
void CellSketches<Value>::Add(const Entries& entries, size_t lane) {
  Value scratch[kChunkRows];
  const Value* values =
      ToWorkingForm(entries.values, entries.elements, scratch);
  const Span<const Cell> cells = entries.cells;
  BlockArena& arena = arenas_[lane];
  for (size_t i = 0; i < cells.size(); ++i) {
    PrefetchAhead(values_, cells, i);
    if (const size_t soon = i + kPrefetchDistance / 2; soon < cells.size()) {
      __builtin_prefetch(values_[cells[soon]].end());
    }
    Append(cells[i], values[i], entries.weights ? entries.weights[i] : 1,
           arena);
  }
}

template <typename Value>
void CellSketches<Value>::DrainIfLong(Cell cell, BlockArena& arena) {
  const size_t size = values_[cell].size();
  if (size < kMaxChainedBesideSketch) return;
  if (large_[cell] || size >= max_chained_) Drain(cell, arena);
}

template <typename Value>
void CellSketches<Value>::Drain(Cell cell, BlockArena& arena) {
  std::unique_ptr<Large>& large = large_[cell];
  if (!large) {
    large.reset(new Large{QuantileSketch<Value>(options_.epsilon), 0});
  }
  AddChained(cell, large.get());
  values_[cell].Clear(arena);
  if (options_.weighted) weights_[cell].Clear(arena);
}

template <typename Value>
void CellSketches<Value>::AddChained(Cell cell, Large* large) const {
  Buffer<Value> values;
  values_[cell].CopyTo(&values);
  if (values.empty()) return;
  if (!options_.weighted) {
    const double one = 1;
    large->weight += values.size();
    if (large->weight <= kMaxSketchWeight) large->sketch.Add(values, {&one, 1});
    return;
  }
  Buffer<double> weights;
  weights_[cell].CopyTo(&weights);
  large->weight =
      std::accumulate(weights.begin(), weights.end(), large->weight);
  if (large->weight <= kMaxSketchWeight) large->sketch.Add(values, weights);
}

template <typename Value>
Status CellSketches<Value>::Sketch(Cell cell,
                                   QuantileSketch<Value>* sketch) const {
  Large all = large_[cell] ? *large_[cell]
                           : Large{QuantileSketch<Value>(options_.epsilon), 0};
  AddChained(cell, &all);
  if (!(all.weight <= kMaxSketchWeight)) {
    return Status::Invalid("the total weight, ", all.weight, ", is more than ",
                           kMaxSketchWeight);
  }
  *sketch = std::move(all.sketch);
  return {};
}

template <typename Value>
bool CellSketches<Value>::TryValues(Cell cell, Buffer<Value>* values) const {
  if (options_.weighted || large_[cell]) return false;
  values_[cell].CopyTo(values);
  return true;
}

template <typename Value>
void CellSketches<Value>::Compact(Cell cell, bool keep_exact) {
  const size_t rows = QuantileSketch<Value>(options_.epsilon).CompactRows();
  if (!large_[cell] && (keep_exact || values_[cell].size() <= rows)) return;
  Drain(cell, arenas_[0]);
  large_[cell]->sketch.Compact(keep_exact);
}

// The version of the sketch's format, or 0 for no sketch; then its weight and
// the sketch, which is all that Layout::kFirst has; then the chained values,
// and their weights if any.
template <typename Value>
void CellSketches<Value>::Write(Cell cell, Conversions conversions,
                                ByteWriter* writer) const {
  const bool as_doubles =
      conversions.values == Conversion::kIntegersToDoubles ||
      conversions.values == Conversion::kFloatsToDoubles;
  const Large* const large = large_[cell].get();
  writer->Write<uint8_t>(large ? kSketchFormat : 0);
  if (large) {
    writer->Write(large->weight);
    as_doubles ? large->sketch.AsDoubles().Write(writer)
               : large->sketch.Write(writer);
  }
  const auto write = [&](const auto& chain, auto elements) {
    chain.CopyTo(&elements);
    writer->WriteArray(elements);
  };
  as_doubles ? write(values_[cell], Buffer<double>())
             : write(values_[cell], Buffer<Value>());
  if (options_.weighted) write(weights_[cell], Buffer<double>());
}

template <typename Value>
Status CellSketches<Value>::Merge(Cell cell, ByteReader* reader,
                                  Layout layout) {
  if (layout == Layout::kFirst) return MergeLarge(cell, reader, 1);
  uint8_t format;
  if (!reader->Read(&format)) return GroupCutShort();
  if (format > kSketchFormat) {
    return Status::Invalid("a group's sketch has format version ", int{format},
                           ": it is from a later release, or damaged");
  }
  if (format > 0) TFCO_RETURN_IF_ERROR(MergeLarge(cell, reader, format));
  Buffer<Value> values;
  Buffer<double> weights;
  if (!reader->ReadArray(&values) ||
      (options_.weighted &&
       !(reader->ReadArray(&weights) && weights.size() == values.size()))) {
    return GroupCutShort();
  }
  TFCO_RETURN_IF_ERROR(CheckWeights(weights));
  for (size_t i = 0; i < values.size(); ++i) {
    Append(cell, values[i], weights.empty() ? 1 : weights[i], arenas_[0]);
  }
  return {};
}

template <typename Value>
Status CellSketches<Value>::MergeLarge(Cell cell, ByteReader* reader,
                                       uint8_t format) {
  Large other = {QuantileSketch<Value>(options_.epsilon), 0};
  if (!reader->Read(&other.weight)) return GroupCutShort();
  TFCO_RETURN_IF_ERROR(other.sketch.Read(reader, format));
  other.weight = std::max(other.sketch.total_weight(), other.weight);
  std::unique_ptr<Large>& large = large_[cell];
  if (!large) {
    large = std::make_unique<Large>(std::move(other));
  } else if ((large->weight += other.weight) <= kMaxSketchWeight) {
    TFCO_RETURN_IF_ERROR(large->sketch.CheckMergeable(other.sketch));
    large->sketch.Merge(other.sketch);
  }
  return {};
}

template class CellSketches<float>;
template class CellSketches<double>;
template class CellSketches<int64_t>;

}  // namespace tfco
