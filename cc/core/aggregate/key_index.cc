#include "cc/core/aggregate/key_index.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cc/core/aggregate/arg_sort.h"
#include "cc/core/aggregate/hash.h"

namespace tfco {
namespace {

// The longest string that fits in a word beside its length.
constexpr size_t kShortString = 7;

// A second probe is a mispredicted branch, so small tables are kept sparse.
constexpr size_t kMaxSparseRoom = 4096;
constexpr size_t kSparseSlots = 32;  // For each key that there is room for.
constexpr size_t kMaxSparseSlots = 1 << 15;

template <typename Word>
uint64_t Load(const char* bytes) {
  Word word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// The bytes, and the length in the top byte. Overlapping loads avoid a loop:
// "abcde" is "abcd" ORed with "bcde" one byte further up.
int64_t PackShort(std::string_view key) {
  const char* bytes = key.data();
  const size_t size = key.size();
  uint64_t word = uint64_t{size} << 56;
  if (size >= 4) {
    word |= Load<uint32_t>(bytes);
    word |= Load<uint32_t>(bytes + size - 4) << 8 * (size - 4);
  } else if (size > 0) {
    word |= Load<uint8_t>(bytes);
    word |= Load<uint8_t>(bytes + size / 2) << 8 * (size / 2);
    word |= Load<uint8_t>(bytes + size - 1) << 8 * (size - 1);
  }
  return word;
}

// Negative, and so unlike any packed string.
int64_t HashLong(std::string_view key, const std::array<uint64_t, 3>& salts) {
  const char* bytes = key.data();
  const char* const end = bytes + key.size();
  uint64_t hash = Mix(salts[0] ^ key.size(), salts[1]);
  for (; end - bytes > 16; bytes += 16) {
    hash =
        Mix(Load<uint64_t>(bytes) ^ salts[2], Load<uint64_t>(bytes + 8) ^ hash);
  }
  hash = Mix(Load<uint64_t>(std::min(bytes, end - 8)) ^ salts[2],
             Load<uint64_t>(end - 8) ^ hash);
  return hash | uint64_t{1} << 63;
}

// An integer that orders strings as their first seven bytes do, and then by
// length. Distinct strings can tie only if both are longer.
int64_t Prefix(std::string_view key) {
  uint64_t word = 0;
  key.copy(reinterpret_cast<char*>(&word), kShortString);
  const uint64_t length = std::min(key.size(), kShortString + 1);
  return (__builtin_bswap64(word) | length) ^ uint64_t { 1 } << 63;
}

// Calls `visit(i)` for each id that is kNoKey. Which they are cannot be
// predicted, so they are listed first.
template <typename Visit>
void ForEachUnknown(Span<const KeyId> ids, const Visit& visit) {
  if (AllKnown(ids)) return;
  uint32_t unknown[kChunkRows];
  size_t count = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    unknown[count] = i;
    count += ids[i] == kNoKey;
  }
  for (const uint32_t i : Span(unknown, count)) visit(i);
}

inline int64_t PackOrHash(std::string_view key,
                          const std::array<uint64_t, 3>& salts) {
  return key.size() <= kShortString ? PackShort(key) : HashLong(key, salts);
}

}  // namespace

inline size_t HashSlots::Home(int64_t word) const {
  return HashWord(word, salt_) >> shift_;
}

void HashSlots::Rebuild(Span<const int64_t> words) {
  room_ = 16;
  while (room_ < words.size() * 3 / 2) room_ *= 2;
  is_sparse_ = room_ <= kMaxSparseRoom;
  const size_t count =
      is_sparse_ ? std::min(room_ * kSparseSlots, kMaxSparseSlots) : room_ * 2;
  slots_ = LargeVector<Slot>();  // Frees the old slots first.
  slots_.resize(count);
  shift_ = 64 - __builtin_ctzll(count);
  salt_ = Salts()[0];
  for (KeyId id = 0; id < words.size(); ++id) {
    if (const size_t soon = id + kPrefetchDistance; soon < words.size()) {
      __builtin_prefetch(&slots_[Home(words[soon])]);
    }
    TryAdd(words[id], id);
  }
}

bool HashSlots::TryAdd(int64_t word, KeyId id) {
  if (room_ == 0) return false;
  --room_;
  size_t i = Home(word);
  while (slots_[i].id != kNoKey) i = Next(i);
  slots_[i] = {word, id};
  return true;
}

template <typename Accept>
inline KeyId HashSlots::Find(int64_t word, const Accept& accept) const {
  for (size_t i = Home(word);; i = Next(i)) {
    const Slot& slot = slots_[i];
    if (__builtin_expect(slot.word == word && accept(slot.id), true) ||
        slot.id == kNoKey) {
      return slot.id;
    }
  }
}

void HashSlots::FindEach(const int64_t* words, Span<KeyId> ids) const {
  if (!is_sparse_) return FindEachInRounds(words, ids);
  for (size_t i = 0; i < ids.size(); ++i) {
    PrefetchNextChunk(words + i);
    ids[i] = Find(words[i], [](KeyId) { return true; });
  }
}

// In a large table, a branch on a slot is a guess about a read from memory. So
// each round probes once for every word that is still open, without a branch.
void HashSlots::FindEachInRounds(const int64_t* words, Span<KeyId> ids) const {
  size_t places[kChunkRows + kPrefetchDistance];
  uint32_t open[kChunkRows];
  size_t open_count = 0;
  const Slot* const slots = slots_.data();
  const auto probe = [&](uint32_t i) {
    const Slot slot = slots[places[i]];
    ids[i] = slot.id;
    open[open_count] = i;
    open_count += (slot.word != words[i]) & (slot.id != kNoKey);
  };
  for (size_t i = 0; i < ids.size(); ++i) {
    places[i] = Home(words[i]);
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

void IntegerIndex::Find(const int64_t* keys, Span<KeyId> ids) const {
  if (hashed_) return slots_.FindEach(keys, ids);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = FindOne(keys[i]);
}

inline KeyId IntegerIndex::FindOne(int64_t key) const {
  if (hashed_) return slots_.Find(key, [](KeyId) { return true; });
  const uint64_t offset = key - window_start_;
  return offset < window_.size() ? window_[offset] : kNoKey;
}

void IntegerIndex::Assign(const int64_t* keys, Span<KeyId> ids) {
  Find(keys, ids);
  ForEachUnknown(ids, [&](size_t i) {
    const KeyId added_earlier = FindOne(keys[i]);
    ids[i] = added_earlier != kNoKey ? added_earlier : Add(keys[i]);
  });
}

KeyId IntegerIndex::Add(int64_t key) {
  const KeyId id = keys_.size();
  keys_.push_back(key);
  if (const uint64_t offset = key - window_start_; offset < window_.size()) {
    window_[offset] = id;
  } else if (!hashed_ || !slots_.TryAdd(key, id)) {
    Rebuild();
  }
  return id;
}

// Between rebuilds either the keys or their range grow by half, so all rebuilds
// together take linear time.
void IntegerIndex::Rebuild() {
  const auto [low, high] = std::minmax_element(keys_.begin(), keys_.end());
  const uint64_t range = static_cast<uint64_t>(*high) - *low;
  // The window is never much larger than the slots would be.
  hashed_ = range > 4096 + 8 * keys_.size();
  window_ = LargeVector<KeyId>();
  if (hashed_) return slots_.Rebuild(keys_);
  slots_ = HashSlots();
  const uint64_t margin = range / 2 + 16;
  window_start_ = *low - margin;
  window_.resize(range + 2 * margin, kNoKey);
  for (KeyId id = 0; id < size(); ++id) window_[keys_[id] - window_start_] = id;
}

std::vector<KeyId> IntegerIndex::Sorted() const { return ArgSort(keys_); }

KeyId StringIndex::FindOne(std::string_view text, int64_t word) const {
  return slots_.Find(word,
                     [&](KeyId id) { return word >= 0 || key(id) == text; });
}

void StringIndex::Find(const std::string_view* keys, Span<KeyId> ids) const {
  if (ids.empty()) return;
  int64_t words[kChunkRows];
  const auto salts = Salts();
  int64_t any = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    any |= words[i] = PackOrHash(keys[i], salts);
  }
  slots_.FindEach(words, ids);
  // Only long strings can share a word.
  for (size_t i = 0; any < 0 && i < ids.size(); ++i) {
    if (words[i] >= 0 || ids[i] == kNoKey || key(ids[i]) == keys[i]) continue;
    ids[i] = FindOne(keys[i], words[i]);
  }
}

void StringIndex::Assign(const std::string_view* keys, Span<KeyId> ids) {
  Find(keys, ids);
  ForEachUnknown(ids, [&](size_t i) {
    const int64_t word = PackOrHash(keys[i], Salts());
    const KeyId added_earlier = FindOne(keys[i], word);
    ids[i] = added_earlier != kNoKey ? added_earlier : Add(keys[i], word);
  });
}

KeyId StringIndex::Add(std::string_view key, int64_t word) {
  const KeyId id = size();
  bytes_.append(key);
  offsets_.push_back(bytes_.size());
  words_.push_back(word);
  if (!slots_.TryAdd(word, id)) slots_.Rebuild(words_);
  return id;
}

// Sorts seven bytes at a time, so that comparisons never leave the array.
std::vector<KeyId> StringIndex::Sorted() const {
  LargeVector<Ranked> entries(size()), scratch(size());
  for (KeyId id = 0; id < size(); ++id) entries[id].id = id;
  struct Tie {
    Span<Ranked> entries;
    size_t shared_bytes;
  };
  std::vector<Tie> ties = {{entries, 0}};
  while (!ties.empty()) {
    const auto [tied, shared_bytes] = ties.back();
    ties.pop_back();
    for (Ranked& entry : tied) {
      entry.value = Prefix(key(entry.id).substr(shared_bytes));
    }
    SortByValue(tied, scratch.data());
    for (size_t start = 0, end = 0; start < tied.size(); start = end) {
      while (end < tied.size() && tied[end].value == tied[start].value) ++end;
      if (end - start == 1) continue;
      ties.push_back(
          {tied.subspan(start, end - start), shared_bytes + kShortString});
    }
  }
  return Ids(entries);
}

}  // namespace tfco
