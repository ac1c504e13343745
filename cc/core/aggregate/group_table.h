// Numbers the distinct keys of a stream. A key is a tuple of integers and
// strings, one from each key column, and any part may be missing.
//
// Each column has a dictionary of its own. With several columns, one more index
// numbers the tuples of their ids:
//
//   key           ("UA", 7)   ("AA", 7)   ("UA", 9)   ("AA", 7)
//   tuple of ids    (0, 0)      (1, 0)      (0, 1)      (1, 0)
//   group             0           1           2           1

#ifndef TFCO_CC_CORE_AGGREGATE_GROUP_TABLE_H_
#define TFCO_CC_CORE_AGGREGATE_GROUP_TABLE_H_

#include <cstdint>
#include <vector>

#include "cc/core/aggregate/dictionary.h"
#include "cc/core/aggregate/tuple_index.h"
#include "cc/core/span.h"
#include "cc/core/status.h"

namespace tfco {

// Groups count from 0. If rows are assigned one at a time, that is the order in
// which their keys first came.
using GroupId = KeyId;
inline constexpr size_t kMaxGroups = size_t{1} << 31;

// Threads may call the const methods together.
class GroupTable {
 public:
  // No type is a floating one. Without any, the table has one group for ever.
  explicit GroupTable(Span<const ColumnType> key_types,
                      size_t max_groups = kMaxGroups);

  size_t size() const;
  bool full() const { return size() > max_groups_; }

  // Gives the groups of the selected rows, adding those that are new. Fails
  // past `max_groups`, and the table is then full and of no further use.
  Status Assign(Span<const Column> keys, Selection rows, GroupId* groups);
  // The same, but gives kNoKey for a new key.
  void Find(Span<const Column> keys, Selection rows, GroupId* groups) const;

  KeyPart Key(GroupId group, size_t part) const;
  // The same for up to kChunkRows groups, whose reads from memory then overlap.
  void Keys(Span<const GroupId> groups, size_t part, KeyPart* keys) const;

  // All groups in ascending order of key, the first column counting most and
  // missing parts coming last.
  std::vector<GroupId> Sorted() const;

  void WriteKey(GroupId group, ByteWriter* writer) const;
  // Gives the group of the key that WriteKey wrote, adding it if it is new.
  Status ReadKey(ByteReader* reader, Layout layout, GroupId* group);

 private:
  Status CheckSize() const;

  std::vector<Dictionary> columns_;
  TupleIndex tuples_;  // Unused with fewer than two columns.
  size_t max_groups_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_GROUP_TABLE_H_
