// What one statistic keeps of the events of one key. A history never changes,
// and the new ones that its methods give share most of its memory.

#ifndef TFCO_CC_CORE_ROLLING_HISTORY_H_
#define TFCO_CC_CORE_ROLLING_HISTORY_H_

#include <memory>
#include <vector>

#include "cc/core/rolling/item.h"
#include "cc/core/rolling/timed_rows.h"

namespace tfco {

// The results of one statistic for some rows.
struct Answers {
  // Unless it is a list, the caller's room for an element for each row: int64
  // for a count without weights, and else double.
  void* values = nullptr;
  // Of a list: all rows' values, which last as long as their history, and where
  // those of each row end.
  std::vector<const Item*> items = {};
  std::vector<int64_t> ends = {};
};

class History {
 public:
  using Pointer = std::shared_ptr<const History>;

  // An empty one. The plan has passed CheckRollingPlan, and its values are all
  // doubles.
  static Pointer Create(const AggregatePlan& plan, size_t statistic);

  virtual ~History() = default;

  // Whether it answers as a new one does.
  virtual bool empty() const = 0;

  // Adds `rows` of the events, which are sorted by time. This method and the
  // next give null if nothing changes.
  virtual Pointer With(const TimedRows& events, size_t statistic,
                       Span<const Ranked> rows) const = 0;

  // Frees the events before `time`. With `keep_total`, an interval from the
  // earliest time to `time` or later still gets the same answer.
  virtual Pointer Since(Time time, bool keep_total) const = 0;

  // Call it for row 0, 1, 2 and so on.
  virtual Status Answer(const Interval& interval, size_t row,
                        Answers* answers) const = 0;

  virtual void Write(ByteWriter* writer) const = 0;
  // Gives what a history of the same statistic wrote, or null for other bytes.
  virtual Pointer Read(ByteReader* reader) const = 0;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_ROLLING_HISTORY_H_
