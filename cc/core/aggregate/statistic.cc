#include "cc/core/aggregate/statistic.h"

namespace tfco {
namespace {

const StatisticKind* FindKind(std::string_view name) {
#define TFCO_ADDRESS_OF(kind) &statistics::kind,
  for (const StatisticKind* kind : {TFCO_FOR_EACH_STATISTIC(TFCO_ADDRESS_OF)}) {
    if (kind->name == name) return kind;
  }
#undef TFCO_ADDRESS_OF
  return nullptr;
}

Status CheckColumns(const StatisticKind& kind, const AggregatePlan& plan,
                    const AggregatePlan::Statistic& statistic) {
  const auto& [name, values, weights, parameters, order, partner] = statistic;
  if (order && !(kind.columns & StatisticKind::kOrder)) {
    return Status::Invalid(name, " takes no order");
  }
  if (partner.has_value() != bool(kind.columns & StatisticKind::kPartner)) {
    return Status::Invalid(name, partner ? " takes no" : " needs a",
                           " partner column");
  }
  if (kind.values != StatisticKind::kAnyValuesOrNone &&
      values.has_value() == (kind.values == StatisticKind::kNoValues)) {
    return Status::Invalid(name, values ? " takes no" : " needs a", " column");
  }
  for (const std::optional<size_t>& column : {values, partner}) {
    if (kind.values == StatisticKind::kNumbers && column &&
        plan.columns[*column].type == ColumnType::kString) {
      return Status::Invalid(name, " needs a column of numbers, but '",
                             plan.columns[*column].name, "' holds strings");
    }
  }
  return {};
}

}  // namespace

StatisticOptions OptionsOf(const AggregatePlan& plan,
                           const AggregatePlan::Statistic& statistic) {
  const auto& [name, values, weights, parameters, order, partner] = statistic;
  StatisticOptions options = {{}, {}, weights.has_value(), parameters};
  if (values) options.values = plan.columns[*values].type;
  if (order) options.order = plan.columns[*order].type;
  return options;
}

Status MakeAccumulator(const AggregatePlan& plan,
                       const AggregatePlan::Statistic& statistic,
                       std::unique_ptr<Accumulator>* accumulator) {
  const auto& [name, values, weights, parameters, order, partner] = statistic;
  const StatisticKind* const kind = FindKind(name);
  if (kind) TFCO_RETURN_IF_ERROR(CheckColumns(*kind, plan, statistic));
  const size_t count = parameters.size();
  if (!kind || (weights && !(kind->columns & StatisticKind::kWeights)) ||
      count < kind->parameters.fewest || count > kind->parameters.most) {
    return Status::Invalid("there is no ", weights ? "weighted " : "",
                           "statistic '", name, "' with ", count,
                           " parameters");
  }
  TFCO_RETURN_IF_ERROR(kind->make(OptionsOf(plan, statistic), accumulator));
  if (values && plan.columns[*values].width && !(*accumulator)->kind().size) {
    return Status::Invalid(name, " needs single values, but '",
                           plan.columns[*values].name, "' holds vectors");
  }
  return {};
}

}  // namespace tfco
