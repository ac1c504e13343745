// Both tables are sorted by key and time. Each asking row then sees a range of
// the events, and from row to row both ends of it only move forward.
//
// Nothing is ever subtracted, so a value that has left leaves no trace. A range
// is split at a point `middle`, as in a queue that is made of two stacks:
//
//            begin       middle        end
//   events     a    b    c | d    e    |
//   suffixes  abc   bc   c | de = back
//
// Its result merges the suffix at `begin` with `back`. Once `begin` passes the
// middle, that moves to the end and the suffixes are made anew. So an event is
// added at most twice.

#include "cc/core/rolling/rolling.h"

#include <cmath>
#include <optional>
#include <vector>

#include "cc/core/aggregate/numeric_type.h"
#include "cc/core/aggregate/simple_statistics.h"
#include "cc/core/buffer.h"

namespace tfco {
namespace {

// A task takes whole groups, until it has this many rows of both tables.
constexpr size_t kTaskRows = 1 << 14;

// Places among the sorted events of a task.
struct Range {
  uint32_t begin, end;
};

// Moves on from `place` to the first event whose word is not below `bound`.
// That is mostly a step or two, and a branch for each would be mispredicted.
size_t SkipBelow(int64_t bound, Span<const Ranked> events, size_t place) {
  constexpr size_t kStride = 4;
  while (place + kStride <= events.size()) {
    size_t steps = 0;
    for (size_t i = 0; i < kStride; ++i) {
      steps += events[place + i].value < bound;
    }
    place += steps;
    if (steps < kStride) return place;
  }
  while (place < events.size() && events[place].value < bound) ++place;
  return place;
}

// Stops at the least int64, which no event is below.
int64_t Earlier(int64_t time, uint64_t age) {
  int64_t earlier;
  return __builtin_sub_overflow(time, age, &earlier) ? INT64_MIN : earlier;
}

// Finds the events that the rows of a group see.
class RangeFinder {
 public:
  RangeFinder(Clock events, Clock asking, const Window& window)
      : events_(events), asking_(asking), window_(window) {
    const auto is_plain = [](Clock clock) {
      return IsInteger(clock.type) && clock.type != ColumnType::kUint64 &&
             clock.scale == 1;
    };
    const std::optional<uint64_t> lag = Whole(window.lag),
                                  length = Whole(window.length);
    if (!is_plain(events) || !is_plain(asking) || !lag) return;
    if (window.is_all_the_past()) ages_ = {*lag, ~uint64_t{0}};
    if (length) ages_ = {*lag, *lag + *length};
  }

  // The first of `events` has the place `first`.
  void Find(Span<const Ranked> events, Span<const Ranked> asking, size_t first,
            Range* ranges) const {
    size_t begin = 0, end = 0;
    for (const Ranked& row : asking) {
      if (ages_) {
        begin = SkipBelow(Earlier(row.value, ages_->oldest), events, begin);
        end = SkipBelow(Earlier(row.value, ages_->lag), events, end);
      } else {
        const Interval seen = window_.SeenAt(asking_, row.value);
        begin = SkipBefore(seen.begin, events, begin);
        end = SkipBefore(seen.end, events, end);
      }
      *ranges++ = {uint32_t(first + begin), uint32_t(first + end)};
    }
  }

 private:
  struct Ages {
    uint64_t lag, oldest;
  };

  size_t SkipBefore(Time time, Span<const Ranked> events, size_t place) const {
    while (place < events.size() &&
           events_.TimeOf(events[place].value) < time) {
      ++place;
    }
    return place;
  }

  static std::optional<uint64_t> Whole(Time duration) {
    const auto [nearest, rest] = duration;
    if (nearest > 0x1p62 || nearest != std::floor(nearest) ||
        rest != std::floor(rest)) {
      return std::nullopt;
    }
    return static_cast<int64_t>(nearest) + static_cast<int64_t>(rest);
  }

  const Clock events_, asking_;
  const Window window_;
  std::optional<Ages> ages_;  // Set if all is in integers of one unit.
};

// Some whole groups, sorted.
struct Task {
  Span<const Ranked> events, asking;
  size_t first_event;        // The place of events[0] among all.
  Span<const Range> ranges;  // One for each asking row.
};

template <typename Statistic>
Status Slide(const Statistic& statistic, const TimedRows& events, size_t index,
             const Task& task, const RollingOutput& output) {
  using State = typename Statistic::State;
  const AggregatePlan::Statistic& planned = events.plan.statistics[index];
  Buffer<Term<typename Statistic::Value>> terms(task.events.size());
  ReadTerms(events.batch, planned, task.events, terms.data());
  const auto add = [&terms](State& state, size_t event) {
    const auto [value, weight] = terms[event];
    if (weight > 0) Statistic::Add(state, value, weight);
  };
  size_t result_size = 0;
  WithNumericType(statistic.type,
                  [&](auto zero) { result_size = sizeof zero; });

  Buffer<State> suffixes(1, State{});  // By the number of their events.
  State back = {};
  size_t middle = 0, added = 0;
  for (size_t i = 0; i < task.asking.size(); ++i) {
    const auto [begin, end] = task.ranges[i];
    if (begin >= added) {
      back = {};
      middle = added = begin;
    } else if (begin > middle) {
      if (suffixes.size() <= end - begin) suffixes.resize(end - begin + 1);
      State suffix = back = {};
      middle = added = end;
      for (size_t count = 1; count <= end - begin; ++count) {
        add(suffix, end - count);
        suffixes[count] = suffix;
      }
    }
    for (; added < end; ++added) add(back, added);
    State state = suffixes[middle - begin];
    Statistic::Merge(state, back);

    if (i + kPrefetchDistance < task.asking.size()) {
      __builtin_prefetch(static_cast<char*>(output.values) +
                         task.asking[i + kPrefetchDistance].id * result_size);
    }
    const size_t row = task.asking[i].id;
    if (Statistic::may_be_missing) {
      output.missing[row] = Statistic::IsMissing(state);
    }
    const Status status = statistic.Result(state, output.values, row);
    if (status.ok()) continue;
    return Status::Invalid(
        "column '", events.plan.columns[planned.values.value_or(0)].name,
        "' in the window of row ", row, ": ", status.message());
  }
  return {};
}

void FindLists(const TimedRows& events, size_t index, const Task& task,
               const RollingOutput& output) {
  const AggregatePlan::Statistic& list = events.plan.statistics[index];
  Buffer<Term<double>> terms(task.events.size());
  ReadTerms(events.batch, list, task.events, terms.data());
  // The events that have a value move together. `places` says where each went.
  Buffer<uint32_t> places(terms.size() + 1);
  places[0] = task.first_event;
  std::fill_n(output.events + task.first_event, terms.size(), 0);
  for (size_t i = 0; i < terms.size(); ++i) {
    output.events[places[i]] = task.events[i].id;
    places[i + 1] = places[i] + (terms[i].weight > 0);
  }
  const size_t limit = ListLimit(list);
  for (size_t i = 0; i < task.asking.size(); ++i) {
    const size_t end = places[task.ranges[i].end];
    const size_t size = std::min(end - places[task.ranges[i].begin], limit);
    int64_t* const out =
        static_cast<int64_t*>(output.values) + size_t{2} * task.asking[i].id;
    out[0] = end - size;
    out[1] = size;
  }
}

Status Compute(const TimedRows& events, const Task& task,
               Span<const RollingOutput> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const AggregatePlan::Statistic& planned = events.plan.statistics[i];
    if (IsList(planned)) {
      FindLists(events, i, task, outputs[i]);
      continue;
    }
    TFCO_RETURN_IF_ERROR(statistics::WithSimpleStatistic(
        planned.name, OptionsOf(events.plan, planned), [&](auto statistic) {
          return Slide(statistic, events, i, task, outputs[i]);
        }));
  }
  return {};
}

Status CheckSameKeys(const AggregatePlan& events, const AggregatePlan& asking) {
  if (events.keys.size() != asking.keys.size()) {
    return Status::Invalid("the events have ", events.keys.size(),
                           " keys, but the rows ", asking.keys.size());
  }
  for (size_t i = 0; i < events.keys.size(); ++i) {
    const auto &ours = events.columns[events.keys[i]],
               &theirs = asking.columns[asking.keys[i]];
    if (ours.type == theirs.type) continue;
    return Status::Invalid("the key '", ours.name, "' is ", Name(ours.type),
                           " in the events, but ", Name(theirs.type),
                           " in the rows");
  }
  return {};
}

// Both tables by group.
class Roller {
 public:
  Roller(const TimedRows& events, const TimedRows& asking, const Window& window)
      : events_(events),
        asking_(asking),
        finder_(events.clock(), asking.clock(), window) {}

  Status Group(const Workers& workers) {
    GroupTable table = MakeGroupTable(events_.plan);
    LargeVector<GroupId> event_groups, asking_groups;
    const bool is_one_table = &events_ == &asking_;
    TFCO_RETURN_IF_ERROR(AssignGroups(events_, table, &event_groups));
    if (!is_one_table) {
      TFCO_RETURN_IF_ERROR(AssignGroups(asking_, table, &asking_groups));
    }
    num_groups_ = table.size();
    seen_.emplace(events_, event_groups, num_groups_, workers);
    if (is_one_table) return {};
    others_.emplace(asking_, asking_groups, num_groups_, workers);
    return {};
  }

  // The group at which each task starts, and that at which the last one ends.
  std::vector<size_t> PlanTasks() const {
    const auto rows_before = [&](size_t group) {
      return seen_->start(group) + seeing().start(group);
    };
    std::vector<size_t> starts = {0};
    for (size_t group = 1; group <= num_groups_; ++group) {
      if (rows_before(group) - rows_before(starts.back()) < kTaskRows) continue;
      starts.push_back(group);
    }
    starts.push_back(num_groups_ + 1);  // With the incomplete rows.
    return starts;
  }

  // Threads may run different groups.
  Status Run(size_t first, size_t last, Span<const RollingOutput> outputs) {
    const size_t last_complete = std::min(last, num_groups_);
    seen_->Sort(first, last_complete);
    if (others_) others_->Sort(first, last_complete);
    Task task = {seen_->rows(first, last),
                 seeing().rows(first, last),
                 seen_->start(first),
                 {}};
    Buffer<Range> ranges(task.asking.size());
    for (size_t group = first; group < last; ++group) {
      finder_.Find(seen_->rows(group, std::min(group + 1, num_groups_)),
                   seeing().rows(group, group + 1),
                   seen_->start(group) - task.first_event,
                   ranges.data() + seeing().rows(first, group).size());
    }
    task.ranges = ranges;
    return Compute(events_, task, outputs);
  }

 private:
  const RowsByGroup& seeing() const { return others_ ? *others_ : *seen_; }

  const TimedRows &events_, &asking_;
  const RangeFinder finder_;
  size_t num_groups_ = 0;
  std::optional<RowsByGroup> seen_;
  std::optional<RowsByGroup> others_;  // Unset if the events themselves ask.
};

}  // namespace

Status Roll(const TimedRows& events, const TimedRows& asking,
            const Window& window, Span<const RollingOutput> outputs,
            const Workers& workers) {
  TFCO_RETURN_IF_ERROR(CheckSameKeys(events.plan, asking.plan));
  Roller roller(events, asking, window);
  TFCO_RETURN_IF_ERROR(roller.Group(workers));
  const std::vector<size_t> starts = roller.PlanTasks();
  std::vector<Status> outcomes(starts.size() - 1);
  RunTasks(outcomes.size(), std::min(outcomes.size(), workers.count) - 1,
           workers.schedule, [&](size_t task) {
             outcomes[task] =
                 roller.Run(starts[task], starts[task + 1], outputs);
           });
  for (const Status& outcome : outcomes) TFCO_RETURN_IF_ERROR(outcome);
  return {};
}

}  // namespace tfco
