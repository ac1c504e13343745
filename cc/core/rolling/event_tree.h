// Events in order of time, in a B-tree whose every node has the summary of all
// that is below it. Adding an event anywhere, dropping the oldest ones and
// summarizing an interval each take logarithmic time.
//
// A tree never changes. A new one shares all nodes but those on the paths to
// what changed, so running out of memory halfway costs nothing.
//
// Traits has
//
//   Event                    with a `time`
//   Summary                  which is empty when it is value-initialized
//   Add(summary, event)
//   Merge(summary, other)
//   Write(event, writer)     all but the time
//   Read(reader, event)      the same from untrusted bytes; false if it fails

#ifndef TFCO_CC_CORE_ROLLING_EVENT_TREE_H_
#define TFCO_CC_CORE_ROLLING_EVENT_TREE_H_

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "cc/core/bytes.h"
#include "cc/core/rolling/window.h"
#include "cc/core/span.h"

namespace tfco {

inline void WriteTime(Time time, ByteWriter* writer) {
  writer->Write(time.nearest);
  writer->Write(time.rest);
}

inline bool ReadTime(ByteReader* reader, Time* time) {
  return reader->Read(&time->nearest) && reader->Read(&time->rest) &&
         time->is_valid();
}

template <typename Traits>
class EventTree {
 public:
  using Event = typename Traits::Event;
  using Summary = typename Traits::Summary;

  EventTree() = default;

  bool empty() const { return !node_; }
  bool has_events_before(Time time) const { return node_ && first_ < time; }

  // `events` are sorted. They come after those of the same time that are here.
  EventTree With(Span<const Event> events) const {
    Trees level;
    Insert(events, &level);
    while (level.size() > 1) Pack(std::exchange(level, {}), &level);
    return level.empty() ? EventTree() : std::move(level[0]);
  }

  EventTree Since(Time time) const {
    EventTree tree = Trim(time);
    while (tree.node_ && tree.node_->children.size() == 1) {
      tree = EventTree(tree.node_->children[0]);
    }
    return tree;
  }

  void Summarize(const Interval& interval, Summary& summary) const {
    if (!Overlaps(interval)) return;
    if (!(first_ < interval.begin) && last_ < interval.end) {
      return Traits::Merge(summary, summary_);
    }
    for (const EventTree& child : node_->children) {
      child.Summarize(interval, summary);
    }
    for (const Event& event : EventsIn(interval)) Traits::Add(summary, event);
  }

  // Appends the interval's events, latest first, until `found` has `size`.
  void FindLatest(const Interval& interval, size_t size,
                  std::vector<const Event*>* found) const {
    if (found->size() >= size || !Overlaps(interval)) return;
    for (size_t i = node_->children.size(); i-- > 0;) {
      node_->children[i].FindLatest(interval, size, found);
    }
    const Span<const Event> events = EventsIn(interval);
    for (size_t i = events.size(); i-- > 0 && found->size() < size;) {
      found->push_back(&events[i]);
    }
  }

  // A byte with the number of children, and then those. If it is 0, a byte with
  // the number of events, and then those. Keeping the shape keeps the bits of
  // every summary.
  void Write(ByteWriter* writer) const {
    static const Node kEmpty;
    const Node& node = node_ ? *node_ : kEmpty;
    writer->Write<uint8_t>(node.children.size());
    for (const EventTree& child : node.children) child.Write(writer);
    if (!node.children.empty()) return;
    writer->Write<uint8_t>(node.events.size());
    for (const Event& event : node.events) {
      WriteTime(event.time, writer);
      Traits::Write(event, writer);
    }
  }

  // The bytes are untrusted.
  static bool Read(ByteReader* reader, EventTree* tree, size_t depth = 0) {
    uint8_t count;
    if (depth > kMaxDepth || !reader->Read(&count)) return false;
    Trees children(count);
    for (size_t i = 0; i < children.size(); ++i) {
      if (!Read(reader, &children[i], depth + 1)) return false;
      if (i > 0 && children[i].first_ < children[i - 1].last_) return false;
    }
    if (count > 0) {
      *tree = EventTree(std::move(children));
      return true;
    }
    if (!reader->Read(&count)) return false;
    Events events(count);
    for (Event& event : events) {
      if (!ReadTime(reader, &event.time)) return false;
      if (!Traits::Read(reader, &event)) return false;
    }
    if (!std::is_sorted(events.begin(), events.end(), IsEarlier)) return false;
    *tree = count > 0 ? EventTree(std::move(events)) : EventTree();
    return count > 0 || depth == 0;
  }

 private:
  // Only the nodes on the path to the oldest event can be less than half full.
  static constexpr size_t kMaxEvents = 32;
  static constexpr size_t kMaxChildren = 12;
  static constexpr size_t kMaxDepth = 32;

  using Events = std::vector<Event>;
  using Trees = std::vector<EventTree>;

  // Exactly one of the two is empty.
  struct Node {
    Events events;
    Trees children;
  };

  explicit EventTree(Events events)
      : first_(events.front().time), last_(events.back().time) {
    for (const Event& event : events) Traits::Add(summary_, event);
    node_ = std::make_shared<Node>(Node{std::move(events), {}});
  }

  explicit EventTree(Trees children)
      : first_(children.front().first_), last_(children.back().last_) {
    for (const EventTree& each : children) {
      Traits::Merge(summary_, each.summary_);
    }
    node_ = std::make_shared<Node>(Node{{}, std::move(children)});
  }

  static bool IsEarlier(const Event& a, const Event& b) {
    return a.time < b.time;
  }

  static size_t CountBefore(Span<const Event> events, Time time) {
    const auto is_before = [&](const Event& each) { return each.time < time; };
    return std::partition_point(events.begin(), events.end(), is_before) -
           events.begin();
  }

  bool Overlaps(const Interval& interval) const {
    return node_ && first_ < interval.end && !(last_ < interval.begin);
  }

  Span<const Event> EventsIn(const Interval& interval) const {
    const Span<const Event> events = node_->events;
    const size_t end = CountBefore(events, interval.end);
    const size_t begin = CountBefore(events.subspan(0, end), interval.begin);
    return events.subspan(begin, end - begin);
  }

  // Appends as few nodes as hold the parts, which are events or trees.
  template <typename Part>
  static void Pack(std::vector<Part> parts, Trees* out) {
    const size_t most = std::is_same_v<Part, Event> ? kMaxEvents : kMaxChildren;
    const size_t size = parts.size(), nodes = (size + most - 1) / most;
    if (nodes == 1) return out->push_back(EventTree(std::move(parts)));
    const auto from = std::make_move_iterator(parts.begin());
    for (size_t i = 0; i < nodes; ++i) {
      out->push_back(EventTree(std::vector<Part>(
          from + size * i / nodes, from + size * (i + 1) / nodes)));
    }
  }

  // Appends the trees, as high as this one, that hold it and `events`.
  void Insert(Span<const Event> events, Trees* out) const {
    if (empty()) return Pack(Events(events.begin(), events.end()), out);
    if (events.empty()) return out->push_back(*this);
    const auto& [own, children] = *node_;
    if (children.empty()) {
      Events merged;
      merged.reserve(own.size() + events.size());
      std::merge(own.begin(), own.end(), events.begin(), events.end(),
                 std::back_inserter(merged), IsEarlier);
      return Pack(std::move(merged), out);
    }
    Trees grown;
    grown.reserve(children.size());
    for (size_t i = 0; i < children.size(); ++i) {
      const size_t count = i + 1 < children.size()
                               ? CountBefore(events, children[i + 1].first_)
                               : events.size();
      children[i].Insert(events.subspan(0, count), &grown);
      events = events.subspan(count, events.size() - count);
    }
    Pack(std::move(grown), out);
  }

  EventTree Trim(Time time) const {
    if (!has_events_before(time)) return *this;
    if (last_ < time) return {};
    const auto& [events, children] = *node_;
    if (children.empty()) {
      const auto first_kept = events.begin() + CountBefore(events, time);
      return EventTree(Events(first_kept, events.end()));
    }
    Trees kept;
    for (const EventTree& child : children) {
      if (!(child.last_ < time)) kept.push_back(child.Trim(time));
    }
    return EventTree(std::move(kept));
  }

  Time first_ = {}, last_ = {};
  Summary summary_ = {};
  std::shared_ptr<const Node> node_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_ROLLING_EVENT_TREE_H_
