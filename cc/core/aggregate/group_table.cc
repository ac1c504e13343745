#include "cc/core/aggregate/group_table.h"

#include <algorithm>

#include "cc/core/aggregate/arg_sort.h"

namespace tfco {
namespace {

// The place of each id in `sorted`.
std::vector<KeyId> Ranks(const std::vector<KeyId>& sorted) {
  std::vector<KeyId> ranks(sorted.size());
  for (KeyId rank = 0; rank < sorted.size(); ++rank) ranks[sorted[rank]] = rank;
  return ranks;
}

// Calls `look_up(dictionary, arguments...)` on each column and each pairing in
// turn. A pair with kNoKey in it is in no index, so that stays kNoKey.
template <typename Columns, typename Pairs, typename LookUp>
void LookUpTuples(Columns& columns, Pairs& pairings, Span<const Column> keys,
                  Selection rows, GroupId* groups, const LookUp& look_up) {
  if (columns.empty()) return std::fill(groups, groups + rows.size, 0);
  look_up(columns[0], keys[0], rows, groups);
  for (size_t i = 1; i < columns.size(); ++i) {
    KeyId ids[kChunkRows];
    look_up(columns[i], keys[i], rows, ids);
    int64_t pairs[kChunkRows];
    std::transform(groups, groups + rows.size, ids, pairs, Pair);
    look_up(pairings[i - 1], pairs, Span(groups, rows.size));
  }
}

}  // namespace

GroupTable::GroupTable(Span<const ColumnType> key_types, size_t max_groups)
    : columns_(key_types.begin(), key_types.end()),
      pairs_(std::max<size_t>(key_types.size(), 1) - 1),
      max_groups_(max_groups) {}

size_t GroupTable::size() const {
  if (columns_.empty()) return 1;
  return pairs_.empty() ? columns_[0].size() : pairs_.back().size();
}

Status GroupTable::CheckSize() const {
  if (!full()) return {};
  return Status::Invalid("the input has more than ", max_groups_, " groups");
}

Status GroupTable::Assign(Span<const Column> keys, Selection rows,
                          GroupId* groups) {
  LookUpTuples(
      columns_, pairs_, keys, rows, groups,
      [](auto& index, auto... arguments) { index.Assign(arguments...); });
  return CheckSize();
}

void GroupTable::Find(Span<const Column> keys, Selection rows,
                      GroupId* groups) const {
  LookUpTuples(
      columns_, pairs_, keys, rows, groups,
      [](const auto& index, auto... arguments) { index.Find(arguments...); });
}

void GroupTable::Keys(Span<const GroupId> groups, size_t part,
                      KeyPart* keys) const {
  KeyId storage[kChunkRows];
  const Span<KeyId> ids(storage, groups.size());
  std::copy(groups.begin(), groups.end(), storage);
  for (size_t i = pairs_.size(); i > part; --i) {
    for (KeyId& id : ids) id = First(pairs_[i - 1].key(id));
  }
  if (part > 0) {
    for (KeyId& id : ids) id = Second(pairs_[part - 1].key(id));
  }
  columns_[part].Keys(ids, keys);
}

KeyPart GroupTable::Key(GroupId group, size_t part) const {
  KeyPart key;
  Keys({&group, 1}, part, &key);
  return key;
}

std::vector<GroupId> GroupTable::Sorted() const {
  if (columns_.empty()) return {0};
  std::vector<KeyId> sorted = columns_[0].Sorted();
  for (size_t i = 1; i < columns_.size(); ++i) {
    const std::vector<KeyId> first_ranks = Ranks(sorted);
    const std::vector<KeyId> second_ranks = Ranks(columns_[i].Sorted());
    std::vector<int64_t> ranks(pairs_[i - 1].size());
    for (KeyId id = 0; id < ranks.size(); ++id) {
      const int64_t pair = pairs_[i - 1].key(id);
      ranks[id] = Pair(first_ranks[First(pair)], second_ranks[Second(pair)]);
    }
    sorted = ArgSort(ranks);
  }
  return sorted;
}

void GroupTable::WriteKey(GroupId group, ByteWriter* writer) const {
  for (size_t part = 0; part < columns_.size(); ++part) {
    Dictionary::Write(Key(group, part), writer);
  }
}

Status GroupTable::ReadKey(ByteReader* reader, Layout layout, GroupId* group) {
  *group = 0;
  for (size_t part = 0; part < columns_.size(); ++part) {
    const GroupId so_far = *group;
    TFCO_RETURN_IF_ERROR(columns_[part].Read(reader, layout, group));
    const int64_t pair = Pair(so_far, *group);
    if (part > 0) pairs_[part - 1].Assign(&pair, {group, 1});
  }
  return CheckSize();
}

}  // namespace tfco
