// The accumulator of a statistic whose state is a few numbers. That has
//
//   Value                       the working form of the values (column.h)
//   State                       what a cell holds: 8-byte numbers, all zero
//                               when empty, whose every bit pattern is harmless
//   Add(state, value, weight)   for a value that is not NaN and a weight > 0
//   Merge(state, other)
//   Result(state, out, index)   stores one element of `type`
//   IsMissing(state)            as in Accumulator, if `may_be_missing`
//   OfDoubles(state)            the state had the values been doubles
//   FirstState, Upgrade(first)  the state as Layout::kFirst has it
//
// and holds the parameters that all cells share.

#ifndef TFCO_CC_CORE_AGGREGATE_PER_CELL_H_
#define TFCO_CC_CORE_AGGREGATE_PER_CELL_H_

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>

#include "cc/core/aggregate/large_vector.h"
#include "cc/core/aggregate/statistic.h"

namespace tfco::statistics {

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

template <typename T>
Status Store(T result, void* out, size_t index) {
  static_cast<T*>(out)[index] = result;
  return {};
}

// The defaults: doubles in, a double out, and a state that never changed.
template <typename Held, typename First = Held>
struct Basics {
  using Value = double;
  using State = Held;
  using FirstState = First;

  static bool IsMissing(const State&) { return false; }
  static State OfDoubles(const State& state) { return state; }
  static State Upgrade(const State& first) { return first; }

  static constexpr ColumnType type = ColumnType::kDouble;
  static constexpr bool may_be_missing = false;
};

template <typename State>
using Words = std::array<uint64_t, sizeof(State) / 8>;

template <typename State>
void WriteState(const State& state, ByteWriter* writer) {
  for (const uint64_t word : BitCast<Words<State>>(state)) writer->Write(word);
}

template <typename State>
bool ReadState(ByteReader* reader, State* state) {
  Words<State> words;
  for (uint64_t& word : words) {
    if (!reader->Read(&word)) return false;
  }
  *state = BitCast<State>(words);
  return true;
}

// All but Add, for a statistic that reads more than values and weights.
template <typename Statistic>
class CellStates : public Accumulator {
 public:
  explicit CellStates(Statistic statistic)
      : Accumulator({statistic.type, 1, statistic.may_be_missing}),
        statistic_(statistic) {}

  void Grow(size_t cells, size_t) override { states_.resize(cells); }

  Work work() const override { return Work::kCheap; }

  Status Results(Span<const Cell> cells, void* out) const override {
    for (size_t i = 0; i < cells.size(); ++i) {
      PrefetchAhead(states_, cells, i);
      TFCO_RETURN_IF_ERROR(statistic_.Result(states_[cells[i]], out, i));
    }
    return {};
  }

  bool IsMissing(Cell cell) const override {
    return Statistic::IsMissing(states_[cell]);
  }

  void Write(Cell cell, Conversions conversions,
             ByteWriter* writer) const override {
    if (conversions.values == Conversion::kIntegersToDoubles) {
      WriteState(Statistic::OfDoubles(states_[cell]), writer);
    } else {
      WriteState(states_[cell], writer);
    }
  }

  Status Merge(Cell cell, ByteReader* reader, Layout layout) override {
    State other;
    if (layout == Layout::kFirst) {
      typename Statistic::FirstState first;
      if (!ReadState(reader, &first)) return GroupCutShort();
      other = Statistic::Upgrade(first);
    } else if (!ReadState(reader, &other)) {
      return GroupCutShort();
    }
    Statistic::Merge(states_[cell], other);
    return {};
  }

 protected:
  using State = typename Statistic::State;

  const Statistic statistic_;
  LargeVector<State> states_;
};

template <typename Statistic>
class PerCell : public CellStates<Statistic> {
 public:
  using CellStates<Statistic>::CellStates;

  void Add(const Entries& entries, size_t) override {
    Value scratch[kChunkRows];
    const Value* values =
        entries.values.type == ColumnType::kString
            ? ToWorkingForm({ColumnType::kDouble, kPresent},
                            Selection::Run(0, entries.cells.size()), scratch)
            : ToWorkingForm(entries.values, entries.elements, scratch);
    if (const double* weights = entries.weights) {
      AddValues(entries.cells, values, [=](size_t i) { return weights[i]; });
    } else {
      AddValues(entries.cells, values, [](size_t) { return 1.0; });
    }
  }

 private:
  using Value = typename Statistic::Value;

  // Stands in for strings, which can only be counted.
  static constexpr double kPresent[kChunkRows] = {};

  template <typename WeightOf>
  void AddValues(Span<const Cell> cells, const Value* values,
                 const WeightOf& weight_of) {
    const auto add = [&](auto& state, size_t i) {
      const double weight = weight_of(i);
      if (std::isnan(values[i]) || weight == 0) return;
      Statistic::Add(state, values[i], weight);
    };
    auto& states = this->states_;
    if (states.size() != 1) return ForEachIndexed(states, cells, add);
    // Each value waits for the one before, and less so in registers.
    auto only = states[0];
    for (size_t i = 0; i < cells.size(); ++i) add(only, i);
    states[0] = only;
  }
};

template <typename Statistic, typename... Arguments>
Status MakePerCell(std::unique_ptr<Accumulator>* made,
                   const Arguments&... arguments) {
  *made = std::make_unique<PerCell<Statistic>>(Statistic(arguments...));
  return {};
}

}  // namespace tfco::statistics

#endif  // TFCO_CC_CORE_AGGREGATE_PER_CELL_H_
