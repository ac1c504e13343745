// Numbers the distinct elements of one column, of any type. All missing
// elements share one id.

#ifndef TFCO_CC_CORE_AGGREGATE_DICTIONARY_H_
#define TFCO_CC_CORE_AGGREGATE_DICTIONARY_H_

#include <string_view>
#include <variant>
#include <vector>

#include "cc/core/aggregate/column.h"
#include "cc/core/aggregate/integer_index.h"
#include "cc/core/aggregate/layout.h"
#include "cc/core/aggregate/string_index.h"
#include "cc/core/bytes.h"

namespace tfco {

struct Missing {};

// A number's word (column.h), a view into the dictionary, or nothing.
using KeyPart = std::variant<int64_t, std::string_view, Missing>;

class Dictionary {
 public:
  explicit Dictionary(ColumnType type);

  size_t size() const;
  void Keys(Span<const KeyId> ids, KeyPart* keys) const;

  // Gives the id of each selected element, adding those that are new.
  void Assign(Column column, Selection selection, KeyId* ids);
  // The same, but gives kNoKey for a new one. Threads may call it together.
  void Find(Column column, Selection selection, KeyId* ids) const;

  // The ids in ascending order of their elements, the missing one last.
  std::vector<KeyId> Sorted() const;

  static void Write(const KeyPart& key, ByteWriter* writer);
  // Gives the id of what Write wrote, adding it if it is new.
  Status Read(ByteReader* reader, Layout layout, KeyId* id);

 private:
  // Calls `look_up(present)` to put the index's ids of the elements that are
  // not missing in `ids`. Returns whether there were others.
  template <typename LookUp>
  bool LookUpPresent(Column column, Selection selection, KeyId* ids,
                     const LookUp& look_up) const;
  KeyId AssignMissing();
  KeyId FromIndex(KeyId id) const {
    return id + (id >= missing_ && id != kNoKey);
  }

  std::variant<IntegerIndex, StringIndex> index_;
  // The id of the missing element, once one has come. The index never sees it,
  // so from there on its ids are one less than ours, and FromIndex converts:
  //
  //   element   "b"   missing   "a"
  //   our id     0       1       2
  //   index's    0               1
  KeyId missing_ = kNoKey;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_DICTIONARY_H_
