#include "cc/core/aggregate/accumulator.h"

#include <array>
#include <cmath>
#include <utility>

#include "cc/core/aggregate/distinct.h"
#include "cc/core/aggregate/group_quantiles.h"
#include "cc/core/aggregate/large_vector.h"
#include "cc/core/aggregate/lists.h"
#include "cc/core/aggregate/statistics.h"
#include "cc/core/quantiles/checks.h"

namespace tfco {
namespace {

// Stands in for strings, which can only be counted.
constexpr double kPresent[kChunkRows] = {};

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

// Runs one of statistics.h.
template <typename Statistic>
class PerCell : public Accumulator {
 public:
  explicit PerCell(Statistic statistic)
      : Accumulator({statistic.type, 1}), statistic_(statistic) {}

  void Grow(size_t cells, size_t) override { states_.resize(cells); }

  Work work() const override { return Work::kCheap; }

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

  Status Results(Span<const Cell> cells, void* out) const override {
    for (size_t i = 0; i < cells.size(); ++i) {
      PrefetchAhead(states_, cells, i);
      TFCO_RETURN_IF_ERROR(statistic_.Result(states_[cells[i]], out, i));
    }
    return {};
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

 private:
  using Value = typename Statistic::Value;
  using State = typename Statistic::State;

  template <typename WeightOf>
  void AddValues(Span<const Cell> cells, const Value* values,
                 const WeightOf& weight_of) {
    State* const states = states_.data();
    for (size_t i = 0; i < cells.size(); ++i) {
      PrefetchAhead(states_, cells, i);
      const double weight = weight_of(i);
      if (std::isnan(values[i]) || weight == 0) continue;
      Statistic::Add(states[cells[i]], values[i], weight);
    }
  }

  const Statistic statistic_;
  LargeVector<State> states_;
};

template <typename Statistic, typename... Arguments>
std::unique_ptr<Accumulator> Make(const Arguments&... arguments) {
  return std::make_unique<PerCell<Statistic>>(Statistic(arguments...));
}

std::unique_ptr<Accumulator> MakeSum(ColumnType type, bool weighted) {
  if (weighted) return Make<statistics::WeightedSum>();
  if (!IsInteger(type)) return Make<statistics::FloatSum<true>>();
  if (type == ColumnType::kUint64) {
    return Make<statistics::IntegerSum<uint64_t>>();
  }
  return Make<statistics::IntegerSum<int64_t>>();
}

template <bool kLargest>
std::unique_ptr<Accumulator> MakeExtreme(ColumnType type) {
  return IsInteger(type) ? Make<statistics::Extreme<int64_t, kLargest>>(type)
                         : Make<statistics::Extreme<double, kLargest>>(type);
}

}  // namespace

Status MakeAccumulator(const AggregatePlan& plan,
                       const AggregatePlan::Statistic& statistic,
                       std::unique_ptr<Accumulator>* accumulator) {
  const auto& [name, values, weights, parameters, order] = statistic;
  const size_t count = parameters.size();
  const bool weighted = weights.has_value();
  if (order && name != "list") return Status::Invalid(name, " takes no order");
  if (name == "count" && count == 0) {
    *accumulator = weighted ? Make<statistics::FloatSum<false>>()
                            : Make<statistics::Count>();
    return {};
  }
  if (!values) return Status::Invalid(name, " needs a column");

  const ColumnType type = plan.columns[*values].type;
  if (name == "count_distinct" && count == 0 && !weighted) {
    *accumulator = MakeCountDistinct(type);
  } else if (name == "list" && count <= 1 && !weighted) {
    const double last = count == 0 ? kWholeList : parameters[0];
    if (!(last >= 1)) {
      return Status::Invalid("last must be at least 1, got ", last);
    }
    *accumulator = MakeLists(
        type, order ? std::optional(plan.columns[*order].type) : std::nullopt,
        std::min<double>(last, kWholeList));
  } else if (type == ColumnType::kString) {
    return Status::Invalid(name, " needs a column of numbers");
  } else if (name == "sum" && count == 0) {
    *accumulator = MakeSum(type, weighted);
  } else if (name == "mean" && count == 0) {
    *accumulator =
        weighted ? Make<statistics::WeightedMean>() : Make<statistics::Mean>();
  } else if (name == "variance" && count == 1) {
    if (!(parameters[0] >= 0)) {
      return Status::Invalid("ddof must be at least 0, got ", parameters[0]);
    }
    *accumulator = Make<statistics::Variance>(parameters[0]);
  } else if (name == "min" && count == 0 && !weighted) {
    *accumulator = MakeExtreme<false>(type);
  } else if (name == "max" && count == 0 && !weighted) {
    *accumulator = MakeExtreme<true>(type);
  } else if (name == "quantiles" && count >= 1) {
    const Span<const double> fractions(parameters.data() + 1, count - 1);
    TFCO_RETURN_IF_ERROR(CheckEpsilon(parameters[0]));
    TFCO_RETURN_IF_ERROR(CheckFractions(fractions));
    *accumulator = MakeQuantiles({type, weighted, parameters[0]}, fractions);
  } else if (name == "summary" && count == 1) {
    TFCO_RETURN_IF_ERROR(CheckEpsilon(parameters[0]));
    *accumulator = MakeSummaries({type, weighted, parameters[0]});
  } else {
    return Status::Invalid("there is no ", weighted ? "weighted " : "",
                           "statistic '", name, "' with ", count,
                           " parameters");
  }
  if (plan.columns[*values].width && !(*accumulator)->kind().size) {
    return Status::Invalid(name, " needs single values, but '",
                           plan.columns[*values].name, "' holds vectors");
  }
  return {};
}

}  // namespace tfco
