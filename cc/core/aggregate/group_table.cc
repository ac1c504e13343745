#include "cc/core/aggregate/group_table.h"

#include <algorithm>

#include "cc/core/buffer.h"

namespace tfco {
namespace {

// The place of each id in `sorted`.
std::vector<KeyId> Ranks(const std::vector<KeyId>& sorted) {
  std::vector<KeyId> ranks(sorted.size());
  for (KeyId rank = 0; rank < sorted.size(); ++rank) ranks[sorted[rank]] = rank;
  return ranks;
}

// Calls `look_up(index, arguments...)` on each column, and then on the tuples.
template <typename Columns, typename Tuples, typename LookUp>
void LookUpKeys(Columns& columns, Tuples& tuples, Span<const Column> keys,
                Selection rows, GroupId* groups, const LookUp& look_up) {
  if (columns.empty()) return std::fill(groups, groups + rows.size, 0);
  if (columns.size() == 1) return look_up(columns[0], keys[0], rows, groups);
  Buffer<KeyId> ids(columns.size() * rows.size);
  for (size_t i = 0; i < columns.size(); ++i) {
    look_up(columns[i], keys[i], rows, ids.data() + i * rows.size);
  }
  look_up(tuples, ids.data(), Span(groups, rows.size));
}

}  // namespace

GroupTable::GroupTable(Span<const ColumnType> key_types, size_t max_groups)
    : columns_(key_types.begin(), key_types.end()),
      tuples_(key_types.size()),
      max_groups_(max_groups) {}

size_t GroupTable::size() const {
  if (columns_.empty()) return 1;
  return columns_.size() == 1 ? columns_[0].size() : tuples_.size();
}

Status GroupTable::CheckSize() const {
  if (!full()) return {};
  return Status::Invalid("the input has more than ", max_groups_, " groups");
}

Status GroupTable::Assign(Span<const Column> keys, Selection rows,
                          GroupId* groups) {
  LookUpKeys(
      columns_, tuples_, keys, rows, groups,
      [](auto& index, auto... arguments) { index.Assign(arguments...); });
  return CheckSize();
}

void GroupTable::Find(Span<const Column> keys, Selection rows,
                      GroupId* groups) const {
  LookUpKeys(
      columns_, tuples_, keys, rows, groups,
      [](const auto& index, auto... arguments) { index.Find(arguments...); });
}

void GroupTable::Keys(Span<const GroupId> groups, size_t part,
                      KeyPart* keys) const {
  if (columns_.size() == 1) return columns_[0].Keys(groups, keys);
  KeyId ids[kChunkRows];
  for (size_t i = 0; i < groups.size(); ++i) {
    ids[i] = tuples_.tuple(groups[i])[part];
  }
  columns_[part].Keys({ids, groups.size()}, keys);
}

KeyPart GroupTable::Key(GroupId group, size_t part) const {
  KeyPart key;
  Keys({&group, 1}, part, &key);
  return key;
}

std::vector<GroupId> GroupTable::Sorted() const {
  if (columns_.empty()) return {0};
  if (columns_.size() == 1) return columns_[0].Sorted();
  std::vector<std::vector<KeyId>> ranks;
  for (const Dictionary& column : columns_) {
    ranks.push_back(Ranks(column.Sorted()));
  }
  return tuples_.Sorted(ranks);
}

void GroupTable::WriteKey(GroupId group, ByteWriter* writer) const {
  for (size_t part = 0; part < columns_.size(); ++part) {
    Dictionary::Write(Key(group, part), writer);
  }
}

Status GroupTable::ReadKey(ByteReader* reader, Layout layout, GroupId* group) {
  *group = 0;
  if (columns_.size() == 1) {
    TFCO_RETURN_IF_ERROR(columns_[0].Read(reader, layout, group));
  } else if (!columns_.empty()) {
    Buffer<KeyId> ids(columns_.size());
    for (size_t part = 0; part < ids.size(); ++part) {
      TFCO_RETURN_IF_ERROR(columns_[part].Read(reader, layout, &ids[part]));
    }
    tuples_.Assign(ids.data(), {group, 1});
  }
  return CheckSize();
}

}  // namespace tfco
