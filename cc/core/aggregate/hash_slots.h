// Open addressing from a word or a fingerprint to the ids that have it.

#ifndef TFCO_CC_CORE_AGGREGATE_HASH_SLOTS_H_
#define TFCO_CC_CORE_AGGREGATE_HASH_SLOTS_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "cc/core/aggregate/fingerprint.h"
#include "cc/core/aggregate/hash.h"
#include "cc/core/aggregate/key_id.h"
#include "cc/core/aggregate/large_vector.h"

namespace tfco {

// Key is int64_t or Fingerprint.
template <typename Key>
class HashSlots {
 public:
  // Holds `keys`, each under its position, with room for half as many more.
  void Rebuild(Span<const Key> keys) {
    room_ = 16;
    while (room_ < keys.size() * 3 / 2) room_ *= 2;
    is_sparse_ = room_ <= kMaxSparseRoom;
    const size_t count = is_sparse_
                             ? std::min(room_ * kSparseSlots, kMaxSparseSlots)
                             : room_ * 2;
    slots_ = LargeVector<Slot>();  // Frees the old slots first.
    slots_.resize(count);
    home_ = {Salts()[0], 64 - __builtin_ctzll(count)};
    for (KeyId id = 0; id < keys.size(); ++id) {
      if (const size_t soon = id + kPrefetchDistance; soon < keys.size()) {
        __builtin_prefetch(&slots_[home_(keys[soon])]);
      }
      TryAdd(keys[id], id);
    }
  }

  // Returns false, and adds nothing, if the slots need rebuilding first.
  bool TryAdd(Key key, KeyId id) {
    if (room_ == 0) return false;
    --room_;
    size_t i = home_(key);
    while (slots_[i].id != kNoKey) i = Next(i);
    slots_[i] = Slot(key, id);
    return true;
  }

  // The id under `key` that `accept` takes, or kNoKey. Needs a Rebuild first.
  // For a key of all zeros, `accept` may be asked about kNoKey.
  template <typename Accept>
  KeyId Find(Key key, const Accept& accept) const {
    return FindFrom(home_(key), key, accept);
  }

  // The first id under each of up to kChunkRows keys, or kNoKey.
  void FindEach(const Key* keys, Span<KeyId> ids) const {
    if (!is_sparse_) return FindEachInRounds(keys, ids);
    const Home home = home_;
    for (size_t i = 0; i < ids.size(); ++i) {
      // Words may be the caller's own column. Fingerprints never are.
      if constexpr (std::is_integral_v<Key>) PrefetchNextChunk(keys + i);
      ids[i] = FindFrom(home(keys[i]), keys[i], [](KeyId) { return true; });
    }
  }

 private:
  // A second probe is a mispredicted branch, so small tables are kept sparse.
  static constexpr size_t kMaxSparseRoom = 4096;
  static constexpr size_t kSparseSlots = 32;  // For each key of the room.
  static constexpr size_t kMaxSparseSlots = 1 << 15;

  struct Slot {
    Slot() = default;
    Slot(int64_t key, KeyId id) : word(key), id(id) {}
    Slot(Fingerprint key, KeyId id) : word(key.word), tail(key.tail), id(id) {}

    bool Has(int64_t key) const { return word == static_cast<uint64_t>(key); }
    bool Has(Fingerprint key) const {
      return ((word ^ key.word) | (tail ^ key.tail)) == 0;
    }

    uint64_t word = 0;
    uint32_t tail = 0;
    KeyId id = kNoKey;
  };

  // Gives the slot at which the search for a key starts.
  struct Home {
    size_t operator()(int64_t key) const {
      return HashWord(key, salt) >> shift;
    }
    size_t operator()(Fingerprint key) const {
      return HashWord(key.word, salt, key.tail) >> shift;
    }

    uint64_t salt;
    int shift;
  };

  size_t Next(size_t slot) const { return (slot + 1) & (slots_.size() - 1); }

  template <typename Accept>
  KeyId FindFrom(size_t i, Key key, const Accept& accept) const {
    for (;; i = Next(i)) {
      const Slot& slot = slots_[i];
      if (__builtin_expect(slot.Has(key) && accept(slot.id), true) ||
          slot.id == kNoKey) {
        return slot.id;
      }
    }
  }

  // In a large table, a branch on a slot is a guess about a read from memory.
  // So each round probes once for every key that is still open, without one.
  void FindEachInRounds(const Key* keys, Span<KeyId> ids) const {
    size_t places[kChunkRows + kPrefetchDistance];
    uint32_t open[kChunkRows];
    size_t open_count = 0;
    const Slot* const slots = slots_.data();
    const auto probe = [&](uint32_t i) {
      const Slot slot = slots[places[i]];
      ids[i] = slot.id;
      open[open_count] = i;
      open_count += !slot.Has(keys[i]) & (slot.id != kNoKey);
    };
    const Home home = home_;
    for (size_t i = 0; i < ids.size(); ++i) {
      places[i] = home(keys[i]);
      if (i < kPrefetchDistance) __builtin_prefetch(slots + places[i]);
    }
    std::fill_n(places + ids.size(), kPrefetchDistance, 0);
    for (size_t i = 0; i < ids.size(); ++i) {
      __builtin_prefetch(slots + places[i + kPrefetchDistance]);
      probe(i);
    }
    while (const size_t count = std::exchange(open_count, 0)) {
      for (const uint32_t i : Span(open, count)) {
        places[i] = Next(places[i]);
        __builtin_prefetch(slots + places[i]);
      }
      for (const uint32_t i : Span(open, count)) probe(i);
    }
  }

  LargeVector<Slot> slots_;
  Home home_ = {};
  size_t room_ = 0;
  bool is_sparse_ = true;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_HASH_SLOTS_H_
