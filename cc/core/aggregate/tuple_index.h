// Numbers distinct tuples of ids, as key_id.h describes.

#ifndef TFCO_CC_CORE_AGGREGATE_TUPLE_INDEX_H_
#define TFCO_CC_CORE_AGGREGATE_TUPLE_INDEX_H_

#include <cstdint>
#include <vector>

#include "cc/core/aggregate/key_id.h"
#include "cc/core/aggregate/large_vector.h"

namespace tfco {

// While the ids are small, their bits side by side index a grid. From then on
// tuples are hashed, and a slot holds only 32 bits of the hash and the tuple's
// id. That tells nearly every new tuple from the others without reading them,
// and lets the slots double in one sweep.
class TupleIndex {
 public:
  explicit TupleIndex(size_t parts)
      : parts_(parts), grid_bits_(parts), grid_(1, kNoKey) {}

  size_t size() const { return size_; }
  const KeyId* tuple(KeyId id) const { return &tuples_[id * parts_]; }

  // Part p of tuple i is `columns[p * ids.size() + i]`. Only Find takes kNoKey
  // for a part.
  void Assign(const KeyId* columns, Span<KeyId> ids);
  void Find(const KeyId* columns, Span<KeyId> ids) const;

  // The ids in ascending order of their tuples, the first part counting most.
  // The value v of part p sorts as `ranks[p][v]` does, which is a permutation.
  std::vector<KeyId> Sorted(Span<const std::vector<KeyId>> ranks) const;

 private:
  struct Slot {
    uint32_t hash = 0;
    KeyId id = kNoKey;
  };

  bool hashed() const { return grid_.empty(); }
  KeyId Append(const KeyId* first, size_t stride);

  bool FindPlaces(const KeyId* columns, Span<uint32_t> places) const;
  void AssignInGrid(const KeyId* columns, Span<KeyId> ids);
  void WidenGrid(const KeyId* columns, size_t count);

  void Hash(const KeyId* columns, Span<uint32_t> hashes) const;
  size_t Home(uint32_t hash) const { return hash * slots_.size() >> 32; }
  size_t Next(size_t slot) const { return (slot + 1) & (slots_.size() - 1); }
  template <typename Visit>
  void ForEachSlot(const KeyId* columns, size_t count,
                   const Visit& visit) const;
  void Insert(Slot slot);
  void Reserve(size_t tuples);

  size_t parts_;
  size_t size_ = 0;
  LargeVector<KeyId> tuples_;   // One after another.
  std::vector<int> grid_bits_;  // For each part.
  std::vector<KeyId> grid_;
  LargeVector<Slot> slots_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_TUPLE_INDEX_H_
