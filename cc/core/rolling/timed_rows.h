// Rows with a key and a time: checking them, putting them in order, and reading
// what a statistic takes from each.

#ifndef TFCO_CC_CORE_ROLLING_TIMED_ROWS_H_
#define TFCO_CC_CORE_ROLLING_TIMED_ROWS_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cc/core/aggregate/arg_sort.h"
#include "cc/core/aggregate/batch.h"
#include "cc/core/aggregate/large_vector.h"
#include "cc/core/rolling/window.h"

namespace tfco {

// A table of both events and asking rows may then have as many keys as rows.
inline constexpr size_t kMaxTimedRows = size_t{1} << 30;

// The last column has the times. Rows that only ask have no statistics.
struct TimedRows {
  size_t size() const { return batch[0].rows(); }
  const Column& times() const { return batch.columns.back().elements; }
  Clock clock() const { return {plan.columns.back().type, scale}; }

  // CheckRollingPlan and CheckBatch, with one value in each row.
  Status Check(const Workers& workers = {}) const;

  // Marks the rows that lack a key or a time.
  void FindIncomplete(Selection rows, bool* incomplete) const;

  const AggregatePlan& plan;
  const Batch& batch;
  int64_t scale = 1;  // As in Clock.
};

bool IsList(const AggregatePlan::Statistic& statistic);

// The most values in a result of a list.
size_t ListLimit(const AggregatePlan::Statistic& list);

// Demands simple statistics, or lists with a limit and no order of their own.
// Gives what each has for a group.
Status CheckRollingPlan(const AggregatePlan& plan,
                        std::vector<ResultKind>* kinds = nullptr);

// A table without groups, for the keys of `plan`.
GroupTable MakeGroupTable(const AggregatePlan& plan);

// Gives the group of each row, or kNoKey if it is incomplete.
Status AssignGroups(const TimedRows& rows, GroupTable& table,
                    LargeVector<GroupId>* groups);

// The word of each row's time and the row's number, group after group. The
// incomplete rows follow, as one more group.
class RowsByGroup {
 public:
  // Each group's rows are in input order, until it is sorted.
  RowsByGroup(const TimedRows& rows, Span<const GroupId> groups,
              size_t num_groups, const Workers& workers = {});

  size_t start(size_t group) const { return starts_[group]; }

  // Those of the groups from `first` up to `last`.
  Span<const Ranked> rows(size_t first, size_t last) const {
    return {rows_.data() + start(first), start(last) - start(first)};
  }

  // Sorts those groups by time, stably. Threads may sort different groups.
  void Sort(size_t first, size_t last);

 private:
  LargeVector<Ranked> rows_;
  std::vector<uint32_t> starts_;
};

// Calls `visit(i, selection)` on each chunk of `rows`, which begins at rows[i].
template <typename Visit>
void ForEachChunkOf(Span<const Ranked> rows, const Visit& visit) {
  size_t list[kChunkRows];
  for (size_t start = 0; start < rows.size(); start += kChunkRows) {
    const size_t size = std::min(kChunkRows, rows.size() - start);
    for (size_t i = 0; i < size; ++i) list[i] = rows[start + i].id;
    visit(start, Selection::Of(list, size));
  }
}

// What an event adds to a statistic. One that does not count has weight 0.
template <typename Value>
struct Term {
  Value value;
  double weight;
};

// Value is a working form: double or int64_t. That of a string is 0.
template <typename Value>
void ReadTerms(const Batch& batch, const AggregatePlan::Statistic& statistic,
               Span<const Ranked> rows, Term<Value>* terms);

}  // namespace tfco

#endif  // TFCO_CC_CORE_ROLLING_TIMED_ROWS_H_
