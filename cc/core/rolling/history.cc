#include "cc/core/rolling/history.h"

#include <cmath>
#include <type_traits>
#include <utility>

#include "cc/core/aggregate/simple_statistics.h"
#include "cc/core/buffer.h"
#include "cc/core/rolling/event_tree.h"

namespace tfco {
namespace {

struct NumberEvent {
  Time time;
  double value, weight;
};

// Calls `visit(i, time, term)` on each of the rows that counts.
template <typename Visit>
void ForEachTerm(const TimedRows& events, size_t statistic,
                 Span<const Ranked> rows, const Visit& visit) {
  Buffer<Term<double>> terms(rows.size());
  ReadTerms(events.batch, events.plan.statistics[statistic], rows,
            terms.data());
  const Clock clock = events.clock();
  for (size_t i = 0; i < rows.size(); ++i) {
    if (terms[i].weight > 0) visit(i, clock.TimeOf(rows[i].value), terms[i]);
  }
}

template <typename Statistic>
class NumberHistory : public History {
 public:
  explicit NumberHistory(Statistic statistic) : statistic_(statistic) {}

  bool empty() const override {
    using Words = statistics::Words<State>;
    return tree_.empty() && BitCast<Words>(total_) == Words{};
  }

  Pointer With(const TimedRows& events, size_t statistic,
               Span<const Ranked> rows) const override {
    std::vector<NumberEvent> added;
    added.reserve(rows.size());
    ForEachTerm(events, statistic, rows, [&](size_t, Time time, auto term) {
      added.push_back({time, term.value, term.weight});
    });
    return added.empty() ? nullptr : Of(total_, tree_.With(added));
  }

  Pointer Since(Time time, bool keep_total) const override {
    if (!tree_.has_events_before(time)) return nullptr;
    State total = total_;
    if (keep_total) tree_.Summarize({kEarliest, time}, total);
    return Of(total, tree_.Since(time));
  }

  Status Answer(const Interval& interval, size_t row,
                Answers* answers) const override {
    State state = total_;
    tree_.Summarize(interval, state);
    return statistic_.Result(state, answers->values, row);
  }

  void Write(ByteWriter* writer) const override {
    statistics::WriteState(total_, writer);
    tree_.Write(writer);
  }

  Pointer Read(ByteReader* reader) const override {
    State total;
    Tree tree;
    const bool is_sound =
        statistics::ReadState(reader, &total) && Tree::Read(reader, &tree);
    return is_sound ? Of(total, std::move(tree)) : nullptr;
  }

 private:
  using State = typename Statistic::State;

  struct Traits {
    using Event = NumberEvent;
    using Summary = State;

    static void Add(State& state, const Event& event) {
      Statistic::Add(state, event.value, event.weight);
    }
    static void Merge(State& state, const State& other) {
      Statistic::Merge(state, other);
    }
    static void Write(const Event& event, ByteWriter* writer) {
      writer->Write(event.value);
      writer->Write(event.weight);
    }
    static bool Read(ByteReader* reader, Event* event) {
      return reader->Read(&event->value) && reader->Read(&event->weight) &&
             !std::isnan(event->value) && event->weight > 0 &&
             std::isfinite(event->weight);
    }
  };
  using Tree = EventTree<Traits>;

  Pointer Of(const State& total, Tree tree) const {
    const auto made = std::make_shared<NumberHistory>(statistic_);
    made->total_ = total;
    made->tree_ = std::move(tree);
    return made;
  }

  const Statistic statistic_;
  State total_ = {};  // Of the events that were freed.
  Tree tree_;
};

class ListHistory : public History {
 public:
  explicit ListHistory(size_t limit) : limit_(limit) {}

  bool empty() const override { return tree_.empty(); }

  Pointer With(const TimedRows& events, size_t statistic,
               Span<const Ranked> rows) const override {
    const Column& column =
        events.batch[*events.plan.statistics[statistic].values].elements;
    std::vector<Event> added;
    ForEachTerm(events, statistic, rows, [&](size_t i, Time time, auto) {
      added.push_back({time, {}});
      ReadItems(column, Selection::Run(rows[i].id, 1), &added.back().item);
    });
    return added.empty() ? nullptr : Of(tree_.With(added));
  }

  // The total of a list is its last events, which stay in the tree.
  Pointer Since(Time time, bool keep_total) const override {
    std::vector<const Event*> latest;
    if (keep_total) tree_.FindLatest({kEarliest, time}, limit_, &latest);
    if (!latest.empty()) time = latest.back()->time;
    return tree_.has_events_before(time) ? Of(tree_.Since(time)) : nullptr;
  }

  Status Answer(const Interval& interval, size_t,
                Answers* answers) const override {
    std::vector<const Event*> latest;
    tree_.FindLatest(interval, limit_, &latest);
    for (size_t i = latest.size(); i-- > 0;) {
      answers->items.push_back(&latest[i]->item);
    }
    answers->ends.push_back(answers->items.size());
    return {};
  }

  void Write(ByteWriter* writer) const override { tree_.Write(writer); }

  Pointer Read(ByteReader* reader) const override {
    Tree tree;
    return Tree::Read(reader, &tree) ? Of(std::move(tree)) : nullptr;
  }

 private:
  struct Traits {
    struct Event {
      Time time;
      Item item;
    };
    struct Summary {};

    static void Add(Summary&, const Event&) {}
    static void Merge(Summary&, const Summary&) {}
    static void Write(const Event& event, ByteWriter* writer) {
      WriteItem(event.item, writer);
    }
    static bool Read(ByteReader* reader, Event* event) {
      return ReadItem(reader, &event->item);
    }
  };
  using Event = Traits::Event;
  using Tree = EventTree<Traits>;

  Pointer Of(Tree tree) const {
    const auto made = std::make_shared<ListHistory>(limit_);
    made->tree_ = std::move(tree);
    return made;
  }

  const size_t limit_;
  Tree tree_;
};

}  // namespace

History::Pointer History::Create(const AggregatePlan& plan, size_t statistic) {
  const AggregatePlan::Statistic& planned = plan.statistics[statistic];
  if (IsList(planned)) return std::make_shared<ListHistory>(ListLimit(planned));
  Pointer made;
  static_cast<void>(statistics::WithSimpleStatistic(
      planned.name, OptionsOf(plan, planned), [&](auto simple) {
        using Statistic = decltype(simple);
        if constexpr (std::is_same_v<typename Statistic::Value, double>) {
          made = std::make_shared<NumberHistory<Statistic>>(simple);
        }
        return Status();
      }));
  return made;
}

}  // namespace tfco
