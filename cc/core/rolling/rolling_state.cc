#include "cc/core/rolling/rolling_state.h"

#include <algorithm>
#include <iomanip>
#include <utility>

#include "cc/core/aggregate/fingerprint.h"
#include "cc/core/aggregate/hash.h"
#include "cc/core/aggregate/statistic.h"
#include "cc/core/envelope.h"
#include "cc/core/rolling/event_tree.h"

namespace tfco {
namespace {

constexpr Envelope kEnvelope = {"rolling state", "TFRS", /*version_bytes=*/1,
                                /*version=*/1};
constexpr uint8_t kNoType = 255;

// The keys hold integers, and all else doubles.
AggregatePlan WithPlainTypes(AggregatePlan plan) {
  for (auto& column : plan.columns) column.type = ColumnType::kDouble;
  for (const size_t key : plan.keys) {
    plan.columns[key].type = ColumnType::kInt64;
  }
  return plan;
}

bool HasValues(const BatchColumn& column) {
  for (size_t start = 0; start < column.size; start += kChunkRows) {
    const size_t size = std::min(kChunkRows, column.size - start);
    bool nulls[kChunkRows];
    FindNulls(column.elements, Selection::Run(start, size), nulls);
    if (std::find(nulls, nulls + size, false) < nulls + size) return true;
  }
  return false;
}

std::string KeyOf(const TimedRows& rows, size_t row) {
  std::string key;
  ByteWriter writer(&key);
  for (const size_t column : rows.plan.keys) {
    Item item;
    ReadItems(rows.batch[column].elements, Selection::Run(row, 1), &item);
    WriteItem(item, &writer);
  }
  return key;
}

// Replaces each history by `change(history, statistic)`, unless that is null.
// Gives an empty vector if all are.
template <typename Change>
std::vector<History::Pointer> Changed(
    const std::vector<History::Pointer>& histories, const Change& change) {
  std::vector<History::Pointer> changed;
  for (size_t i = 0; i < histories.size(); ++i) {
    History::Pointer next = change(*histories[i], i);
    if (!next) continue;
    if (changed.empty()) changed = histories;
    changed[i] = std::move(next);
  }
  return changed;
}

Status Damaged() { return Status::Invalid("the rolling state is damaged"); }

Status Open(std::string_view bytes, ByteReader* reader,
            std::string* description) {
  Envelope::Contents contents;
  TFCO_RETURN_IF_ERROR(kEnvelope.Open(bytes, &contents));
  *reader = ByteReader(contents.body);
  return reader->ReadArray(description) ? Status() : Damaged();
}

}  // namespace

size_t RollingState::SaltedHash::operator()(const std::string& key) const {
  Fingerprint print;
  if (!Fingerprint::TryWhole(key, &print)) {
    print = Fingerprint::Hashed(key, Salts());
  }
  return HashWord(print.word, Salts()[0], print.tail);
}

Status RollingState::Definition::Check() const {
  TFCO_RETURN_IF_ERROR(window.Check());
  for (const AggregatePlan::Statistic& statistic : plan.statistics) {
    if (!std::count(plan.keys.begin(), plan.keys.end(), statistic.values)) {
      continue;
    }
    return Status::Invalid("the values '", plan.columns[*statistic.values].name,
                           "' need a column apart from that of the key");
  }
  return CheckRollingPlan(WithPlainTypes(plan));
}

RollingState::RollingState(const Definition& definition)
    : definition_(definition), types_(definition.plan.columns.size()) {
  definition_.plan = WithPlainTypes(definition.plan);
  for (size_t i = 0; i < plan().statistics.size(); ++i) {
    empty_.push_back(History::Create(plan(), i));
  }
}

std::optional<ColumnType> RollingState::ResultType(size_t statistic) const {
  const AggregatePlan::Statistic& planned = plan().statistics[statistic];
  if (IsList(planned)) return std::nullopt;
  return planned.name == statistics::kCount.name && !planned.weights
             ? ColumnType::kInt64
             : ColumnType::kDouble;
}

Status RollingState::JoinType(const TimedRows& rows, size_t theirs, size_t ours,
                              Types* types) const {
  const auto& [name, type, width] = rows.plan.columns[theirs];
  std::optional<ColumnType>& held = (*types)[ours];
  if (held == type || !HasValues(rows.batch[theirs])) return {};
  if (!held) {
    held = type;
  } else if (held == ColumnType::kString || type == ColumnType::kString) {
    return Status::Invalid("'", name, "' holds ", Name(type), ", but has held ",
                           Name(*held), " so far");
  } else {
    const bool are_integers = IsInteger(*held) && IsInteger(type);
    held = are_integers ? ColumnType::kInt64 : ColumnType::kDouble;
  }
  return {};
}

const RollingState::Histories& RollingState::Find(
    const std::string& key) const {
  const auto found = keys_.find(key);
  return found == keys_.end() ? empty_ : found->second;
}

Status RollingState::Update(const TimedRows& events) {
  TFCO_RETURN_IF_ERROR(events.Check());
  Types types = types_;
  for (size_t i = 0; i < types.size(); ++i) {
    TFCO_RETURN_IF_ERROR(JoinType(events, i, i, &types));
  }
  GroupTable table = MakeGroupTable(events.plan);
  LargeVector<GroupId> groups;
  TFCO_RETURN_IF_ERROR(AssignGroups(events, table, &groups));
  RowsByGroup sorted(events, groups, table.size());
  sorted.Sort(0, table.size());

  // No lookup can see an event that comes after its time was forgotten.
  const auto is_unseen = [&](const Ranked& row) {
    return !definition_.window.is_all_the_past() &&
           events.clock().TimeOf(row.value) < forgotten_before_;
  };
  std::vector<std::pair<std::string, Histories>> changes;
  for (size_t group = 0; group < table.size(); ++group) {
    const Span<const Ranked> all = sorted.rows(group, group + 1);
    const Ranked* first = std::find_if_not(all.begin(), all.end(), is_unseen);
    const Span<const Ranked> rows(first, all.end() - first);
    if (rows.empty()) continue;
    std::string key = KeyOf(events, first->id);
    Histories next = Changed(Find(key), [&](const History& history, size_t i) {
      return history.With(events, i, rows);
    });
    if (!next.empty()) changes.emplace_back(std::move(key), std::move(next));
  }
  Commit(std::move(changes));
  types_ = std::move(types);
  return {};
}

// New keys first get an empty place, since only that can fail.
void RollingState::Commit(
    std::vector<std::pair<std::string, Histories>> changes) {
  std::vector<Histories*> places;
  places.reserve(changes.size());
  try {
    for (const auto& [key, next] : changes) places.push_back(&keys_[key]);
  } catch (...) {
    for (size_t i = 0; i < places.size(); ++i) {
      if (places[i]->empty()) keys_.erase(changes[i].first);
    }
    throw;
  }
  for (size_t i = 0; i < places.size(); ++i) {
    *places[i] = std::move(changes[i].second);
  }
}

Status RollingState::Lookup(const TimedRows& asking,
                            Span<Answers> answers) const {
  TFCO_RETURN_IF_ERROR(asking.Check());
  if (asking.plan.keys.size() != plan().keys.size()) {
    return Status::Invalid("the state has ", plan().keys.size(),
                           " keys, but the rows ", asking.plan.keys.size());
  }
  Types types = types_;
  for (size_t i = 0; i < plan().keys.size(); ++i) {
    TFCO_RETURN_IF_ERROR(
        JoinType(asking, asking.plan.keys[i], plan().keys[i], &types));
  }
  const Window& window = definition_.window;
  for (size_t row = 0; row < asking.size(); ++row) {
    const Selection only = Selection::Run(row, 1);
    bool is_incomplete;
    asking.FindIncomplete(only, &is_incomplete);
    Interval seen = {kEarliest, kEarliest};
    if (!is_incomplete) {
      int64_t word;
      seen = window.SeenAt(asking.clock(),
                           *ToWorkingForm(asking.times(), only, &word));
      const Time reach = window.is_all_the_past() ? seen.end : seen.begin;
      if (reach < forgotten_before_) {
        return Status::Invalid(
            std::setprecision(17), "column '", asking.plan.columns.back().name,
            "': the window of row ", row, " reaches back to ",
            reach.nearest / asking.scale, ", but the events before ",
            forgotten_before_.nearest / asking.scale, " were forgotten");
      }
    }
    const Histories& histories =
        is_incomplete ? empty_ : Find(KeyOf(asking, row));
    for (size_t i = 0; i < histories.size(); ++i) {
      const Status status = histories[i]->Answer(seen, row, &answers[i]);
      if (status.ok()) continue;
      return Status::Invalid(
          "column '",
          plan().columns[plan().statistics[i].values.value_or(0)].name,
          "' in the window of row ", row, ": ", status.message());
    }
  }
  return {};
}

void RollingState::Forget(Time before) {
  before = std::max(before, forgotten_before_);
  std::vector<std::pair<Keys::iterator, Histories>> changes;
  for (auto place = keys_.begin(); place != keys_.end(); ++place) {
    Histories next = Changed(place->second, [&](const History& each, size_t) {
      return each.Since(before, definition_.window.is_all_the_past());
    });
    if (!next.empty()) changes.emplace_back(place, std::move(next));
  }
  const auto is_empty = [](const auto& history) { return history->empty(); };
  for (auto& [place, next] : changes) {
    if (std::all_of(next.begin(), next.end(), is_empty)) {
      keys_.erase(place);
    } else {
      place->second = std::move(next);
    }
  }
  forgotten_before_ = before;
}

std::string RollingState::Signature() const {
  std::string bytes = plan().Signature();
  ByteWriter writer(&bytes);
  WriteTime(definition_.window.length, &writer);
  WriteTime(definition_.window.lag, &writer);
  return bytes;
}

std::string RollingState::Serialize() const {
  std::string bytes = kEnvelope.Begin();
  ByteWriter writer(&bytes);
  writer.WriteArray(definition_.description);
  writer.WriteArray(Signature());
  for (const std::optional<ColumnType>& type : types_) {
    writer.Write<uint8_t>(type ? static_cast<uint8_t>(*type) : kNoType);
  }
  WriteTime(forgotten_before_, &writer);
  std::vector<const Keys::value_type*> sorted;
  for (const auto& entry : keys_) sorted.push_back(&entry);
  std::sort(sorted.begin(), sorted.end(),
            [](auto* a, auto* b) { return a->first < b->first; });
  for (const auto* entry : sorted) {
    writer.WriteArray(entry->first);
    for (const auto& history : entry->second) history->Write(&writer);
  }
  Envelope::Seal(&bytes);
  return bytes;
}

Status RollingState::ReadDescription(std::string_view bytes,
                                     std::string* text) {
  ByteReader reader({});
  return Open(bytes, &reader, text);
}

Status RollingState::Restore(std::string_view bytes) {
  ByteReader reader({});
  std::string description, signature;
  TFCO_RETURN_IF_ERROR(Open(bytes, &reader, &description));
  if (!reader.ReadArray(&signature)) return Damaged();
  if (description != definition_.description || signature != Signature()) {
    return Status::Invalid("the rolling state was made for ", description,
                           ", but this one is for ", definition_.description);
  }
  Types types(types_.size());
  for (std::optional<ColumnType>& type : types) {
    uint8_t code;
    if (!reader.Read(&code)) return Damaged();
    if (code == kNoType) continue;
    if (code > static_cast<uint8_t>(ColumnType::kString)) return Damaged();
    type = static_cast<ColumnType>(code);
  }
  Time forgotten_before;
  if (!ReadTime(&reader, &forgotten_before)) return Damaged();
  Keys keys;
  while (reader.remaining() > 0) {
    std::string key;
    if (!reader.ReadArray(&key)) return Damaged();
    const auto [place, is_new] = keys.try_emplace(std::move(key), empty_);
    if (!is_new) return Damaged();
    for (History::Pointer& history : place->second) {
      history = history->Read(&reader);
      if (!history) return Damaged();
    }
  }
  types_ = std::move(types);
  forgotten_before_ = forgotten_before;
  keys_ = std::move(keys);
  return {};
}

}  // namespace tfco
