// The events so far, by key, for answering what Roll would while more arrive.
//
// An event or an asking row costs time logarithmic in the events of its key, in
// whatever order they come. A call that fails or throws changes nothing.
//
// Columns may change their type from update to update, as integers turn into
// floats at a null, so simple statistics read all numbers as doubles.

#ifndef TFCO_CC_CORE_ROLLING_ROLLING_STATE_H_
#define TFCO_CC_CORE_ROLLING_ROLLING_STATE_H_

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "cc/core/rolling/history.h"

namespace tfco {

// Threads may call the const methods together.
class RollingState {
 public:
  struct Definition {
    Status Check() const;

    // As TimedRows has it. Only the names of its columns count.
    AggregatePlan plan;
    Window window;
    std::string description;  // The caller's, which is stored with the events.
  };

  // The definition must have passed its check.
  explicit RollingState(const Definition& definition);

  const AggregatePlan& plan() const { return definition_.plan; }
  size_t num_keys() const { return keys_.size(); }

  // The type of a statistic's results, which is not set for a list.
  std::optional<ColumnType> ResultType(size_t statistic) const;

  // For each column, a type for all values that it has had, if any.
  Span<const std::optional<ColumnType>> types() const { return types_; }

  // The plan of `events` is ours, with the types of their columns.
  Status Update(const TimedRows& events);

  // Fills an Answers for each statistic. Refuses a row that would see events
  // that were forgotten.
  Status Lookup(const TimedRows& asking, Span<Answers> answers) const;

  // Frees the events before a time, and keys that have no others. If the window
  // is all the past, it keeps their total. Takes time for each key.
  void Forget(Time before);

  // docs/reference/formats.md has the format. Equal states give equal bytes.
  std::string Serialize() const;
  // Takes untrusted bytes, which must be of the same definition.
  Status Restore(std::string_view bytes);
  static Status ReadDescription(std::string_view bytes, std::string* text);

 private:
  using Histories = std::vector<History::Pointer>;  // Of each statistic.
  using Types = std::vector<std::optional<ColumnType>>;

  struct SaltedHash {
    size_t operator()(const std::string& key) const;
  };
  // A GroupTable can neither drop a key nor undo an update that ran out of
  // memory. A key is what WriteItem writes for each of its parts.
  using Keys = std::unordered_map<std::string, Histories, SaltedHash>;

  // Widens the type of our column `ours` to hold column `theirs` of the rows.
  Status JoinType(const TimedRows& rows, size_t theirs, size_t ours,
                  Types* types) const;
  const Histories& Find(const std::string& key) const;
  void Commit(std::vector<std::pair<std::string, Histories>> changes);
  std::string Signature() const;

  Definition definition_;
  Histories empty_;
  Types types_;
  Time forgotten_before_ = kEarliest;
  Keys keys_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_ROLLING_ROLLING_STATE_H_
