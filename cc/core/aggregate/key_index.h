// Dictionaries that number distinct keys 0, 1, 2, ... in order of arrival.
//
// Keys are compared exactly.

#ifndef TFCO_CC_CORE_AGGREGATE_KEY_INDEX_H_
#define TFCO_CC_CORE_AGGREGATE_KEY_INDEX_H_

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "cc/core/aggregate/column.h"
#include "cc/core/aggregate/large_vector.h"
#include "cc/core/span.h"

namespace tfco {

using KeyId = uint32_t;
inline constexpr KeyId kNoKey = std::numeric_limits<KeyId>::max();

// Two ids as one key, which sorts by the first and then by the second.
inline int64_t Pair(KeyId first, KeyId second) {
  return uint64_t{first} << 32 | second;
}
inline KeyId First(int64_t pair) { return static_cast<uint64_t>(pair) >> 32; }
inline KeyId Second(int64_t pair) { return static_cast<KeyId>(pair); }

inline bool AllKnown(Span<const KeyId> ids) {
  KeyId unknown = 0;
  for (const KeyId id : ids) unknown |= id == kNoKey;
  return !unknown;
}

// Open addressing from a 64-bit word to the ids that have it.
class HashSlots {
 public:
  // Holds `words`, each under its position, with room for half as many more.
  void Rebuild(Span<const int64_t> words);

  // Returns false, and adds nothing, if the slots need rebuilding first.
  bool TryAdd(int64_t word, KeyId id);

  // The id under `word` that `accept` takes, or kNoKey. Needs a Rebuild first.
  // For the word 0, `accept` may be asked about kNoKey.
  template <typename Accept>
  KeyId Find(int64_t word, const Accept& accept) const;

  // The first id under each of up to kChunkRows words, or kNoKey.
  void FindEach(const int64_t* words, Span<KeyId> ids) const;

 private:
  struct Slot {
    int64_t word = 0;
    KeyId id = kNoKey;
  };

  void FindEachInRounds(const int64_t* words, Span<KeyId> ids) const;
  size_t Home(int64_t word) const;
  size_t Next(size_t slot) const { return (slot + 1) & (slots_.size() - 1); }

  LargeVector<Slot> slots_;
  size_t shift_ = 0;
  size_t room_ = 0;
  bool is_sparse_ = true;
  uint64_t salt_ = 0;
};

// Indexes an array directly while the keys lie close together, else hashes.
class IntegerIndex {
 public:
  using Key = int64_t;

  size_t size() const { return keys_.size(); }
  int64_t key(KeyId id) const { return keys_[id]; }

  // Gives the id of each of up to kChunkRows keys, adding those that are new.
  void Assign(const int64_t* keys, Span<KeyId> ids);
  // The same, but gives kNoKey for a new key. Threads may call it together.
  void Find(const int64_t* keys, Span<KeyId> ids) const;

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
  HashSlots slots_;
};

class StringIndex {
 public:
  using Key = std::string_view;

  StringIndex() { slots_.Rebuild({}); }

  size_t size() const { return words_.size(); }
  std::string_view key(KeyId id) const {
    return {bytes_.data() + offsets_[id], offsets_[id + 1] - offsets_[id]};
  }

  // As for integers.
  void Assign(const std::string_view* keys, Span<KeyId> ids);
  void Find(const std::string_view* keys, Span<KeyId> ids) const;

  // The ids in ascending order of their keys, compared as unsigned bytes.
  std::vector<KeyId> Sorted() const;

 private:
  KeyId FindOne(std::string_view key, int64_t word) const;
  KeyId Add(std::string_view key, int64_t word);

  std::string bytes_;
  LargeVector<size_t> offsets_ = {0};
  // For each key: the key itself if it is short, else its hash.
  LargeVector<int64_t> words_;
  HashSlots slots_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_KEY_INDEX_H_
