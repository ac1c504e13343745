#include "cc/core/rolling/timed_rows.h"

#include <cmath>
#include <memory>
#include <utility>

#include "cc/core/aggregate/simple_statistics.h"

namespace tfco {
namespace {

// Fewer rows than this do not repay waking a thread.
constexpr size_t kMinSliceRows = 1 << 15;

Status CheckRolls(const AggregatePlan& plan,
                  const AggregatePlan::Statistic& statistic) {
  if (!IsList(statistic)) {
    return statistics::WithSimpleStatistic(statistic.name,
                                           OptionsOf(plan, statistic),
                                           [](auto) { return Status(); });
  }
  if (!statistic.order && !statistic.parameters.empty()) return {};
  return Status::Invalid("a rolling list needs a limit, and takes no order");
}

}  // namespace

bool IsList(const AggregatePlan::Statistic& statistic) {
  return statistic.name == statistics::kList.name;
}

size_t ListLimit(const AggregatePlan::Statistic& list) {
  return static_cast<size_t>(std::min(list.parameters[0], 0x1p62));
}

Status CheckRollingPlan(const AggregatePlan& plan,
                        std::vector<ResultKind>* kinds) {
  for (const AggregatePlan::Input& column : plan.columns) {
    if (column.width) return Status::Invalid("'", column.name, "' has vectors");
  }
  TFCO_RETURN_IF_ERROR(plan.Check());
  for (const AggregatePlan::Statistic& statistic : plan.statistics) {
    std::unique_ptr<Accumulator> accumulator;
    TFCO_RETURN_IF_ERROR(MakeAccumulator(plan, statistic, &accumulator));
    TFCO_RETURN_IF_ERROR(CheckRolls(plan, statistic));
    if (kinds) kinds->push_back(accumulator->kind());
  }
  return {};
}

Status TimedRows::Check(const Workers& workers) const {
  TFCO_RETURN_IF_ERROR(CheckRollingPlan(plan));
  if (const Status status = clock().Check(); !status.ok()) {
    return Status::Invalid("column '", plan.columns.back().name,
                           "': ", status.message());
  }
  for (size_t i = 0; i < plan.columns.size(); ++i) {
    if (batch[i].splits.empty()) continue;
    return Status::Invalid("'", plan.columns[i].name, "' is ragged");
  }
  if (size() > kMaxTimedRows) {
    return Status::Invalid("'", plan.columns[0].name, "' has ", size(),
                           " rows, but the limit is ", kMaxTimedRows);
  }
  return CheckBatch(plan, batch, workers);
}

void TimedRows::FindIncomplete(Selection rows, bool* incomplete) const {
  FindNulls(times(), rows, incomplete);
  for (const size_t key : plan.keys) {
    const bool* const missing = batch[key].elements.missing;
    if (!missing) continue;
    ForEachSelected(
        rows, [&](size_t i, size_t row) { incomplete[i] |= missing[row]; });
  }
}

GroupTable MakeGroupTable(const AggregatePlan& plan) {
  std::vector<ColumnType> types;
  for (const size_t key : plan.keys) types.push_back(plan.columns[key].type);
  return GroupTable(types);
}

Status AssignGroups(const TimedRows& rows, GroupTable& table,
                    LargeVector<GroupId>* groups) {
  std::vector<Column> keys;
  for (const size_t key : rows.plan.keys) {
    keys.push_back(rows.batch[key].elements);
  }
  groups->resize(rows.size());
  for (size_t start = 0; start < groups->size(); start += kChunkRows) {
    const auto chunk =
        Selection::Run(start, std::min(kChunkRows, groups->size() - start));
    GroupId* const out = groups->data() + start;
    TFCO_RETURN_IF_ERROR(table.Assign(keys, chunk, out));
    bool incomplete[kChunkRows];
    rows.FindIncomplete(chunk, incomplete);
    for (size_t i = 0; i < chunk.size; ++i) out[i] |= incomplete[i] * kNoKey;
  }
  return {};
}

// A counting sort. Each thread counts a slice of the rows, and then places it.
RowsByGroup::RowsByGroup(const TimedRows& rows, Span<const GroupId> groups,
                         size_t num_groups, const Workers& workers)
    : rows_(groups.size()), starts_(num_groups + 2) {
  const size_t size = groups.size(), width = num_groups + 1;
  const size_t slices = std::clamp<size_t>(
      size / std::max(width, kMinSliceRows), 1, workers.count);
  LargeVector<uint32_t> places(slices * width);
  const auto for_each_slice = [&](const auto& visit) {
    RunTasks(slices, slices - 1, workers.schedule, [&](size_t slice) {
      visit(size * slice / slices, size * (slice + 1) / slices,
            places.data() + slice * width);
    });
  };
  const auto group_of = [groups, last = GroupId(num_groups)](size_t row) {
    return std::min(groups[row], last);
  };
  for_each_slice([&](size_t row, size_t end, uint32_t* counts) {
    for (; row < end; ++row) ++counts[group_of(row)];
  });
  uint32_t place = 0;
  for (size_t group = 0; group < width; ++group) {
    for (size_t slice = 0; slice < slices; ++slice) {
      place += std::exchange(places[slice * width + group], place);
    }
    starts_[group + 1] = place;
  }
  Ranked* const out = rows_.data();
  for_each_slice([&](size_t start, size_t end, uint32_t* next) {
    for (; start < end; start += kChunkRows) {
      const auto chunk =
          Selection::Run(start, std::min(kChunkRows, end - start));
      int64_t scratch[kChunkRows];
      const int64_t* const times = ToWorkingForm(rows.times(), chunk, scratch);
      for (size_t i = 0; i < chunk.size; ++i) {
        const size_t row = start + i;
        if (row + kPrefetchDistance < end) {
          __builtin_prefetch(out + next[group_of(row + kPrefetchDistance)]);
        }
        out[next[group_of(row)]++] = Ranked(times[i], row);
      }
    }
  });
}

void RowsByGroup::Sort(size_t first, size_t last) {
  const auto is_earlier = [](const Ranked& a, const Ranked& b) {
    return a.value < b.value;
  };
  LargeVector<Ranked> scratch;
  for (size_t group = first; group < last; ++group) {
    const Span<Ranked> own(rows_.data() + start(group),
                           start(group + 1) - start(group));
    if (std::is_sorted(own.begin(), own.end(), is_earlier)) continue;
    if (scratch.size() < own.size()) scratch = LargeVector<Ranked>(own.size());
    SortByValue(own, scratch.data());
  }
}

template <typename Value>
void ReadTerms(const Batch& batch, const AggregatePlan::Statistic& statistic,
               Span<const Ranked> rows, Term<Value>* terms) {
  ForEachChunkOf(rows, [&](size_t start, Selection chunk) {
    Term<Value>* const out = terms + start;
    std::fill_n(out, chunk.size, Term<Value>{0, 1});
    if (statistic.weights) {
      double scratch[kChunkRows];
      const double* const weights =
          ToWorkingForm(batch[*statistic.weights].elements, chunk, scratch);
      for (size_t i = 0; i < chunk.size; ++i) out[i].weight = weights[i];
    }
    if (!statistic.values) return;
    const Column& column = batch[*statistic.values].elements;
    if (column.type != ColumnType::kString) {
      Value scratch[kChunkRows];
      const Value* const values = ToWorkingForm(column, chunk, scratch);
      for (size_t i = 0; i < chunk.size; ++i) {
        out[i] = {values[i], std::isnan(values[i]) ? 0 : out[i].weight};
      }
    }
    for (size_t i = 0; column.missing && i < chunk.size; ++i) {
      out[i].weight = column.missing[chunk[i]] ? 0 : out[i].weight;
    }
  });
}

template void ReadTerms(const Batch&, const AggregatePlan::Statistic&,
                        Span<const Ranked>, Term<double>*);
template void ReadTerms(const Batch&, const AggregatePlan::Statistic&,
                        Span<const Ranked>, Term<int64_t>*);

}  // namespace tfco
