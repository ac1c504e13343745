// Numbers distinct integers, as key_id.h describes.

#ifndef TFCO_CC_CORE_AGGREGATE_INTEGER_INDEX_H_
#define TFCO_CC_CORE_AGGREGATE_INTEGER_INDEX_H_

#include <cstdint>
#include <vector>

#include "cc/core/aggregate/hash_slots.h"

namespace tfco {

// Indexes an array directly while the keys lie close together, else hashes.
class IntegerIndex {
 public:
  size_t size() const { return keys_.size(); }
  int64_t key(KeyId id) const { return keys_[id]; }

  void Assign(const int64_t* keys, Span<KeyId> ids);
  void Find(const int64_t* keys, Span<KeyId> ids) const;

  // The same for the words of the selected numbers.
  void Assign(Column column, Selection selection, KeyId* ids);
  void Find(Column column, Selection selection, KeyId* ids) const;

  // The ids in ascending order of their keys.
  std::vector<KeyId> Sorted() const;

 private:
  KeyId FindOne(int64_t key) const;
  KeyId Add(int64_t key);
  void Rebuild();

  LargeVector<int64_t> keys_;
  bool hashed_ = false;
  uint64_t window_start_ = 0;
  LargeVector<KeyId> window_;
  HashSlots<int64_t> slots_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_INTEGER_INDEX_H_
