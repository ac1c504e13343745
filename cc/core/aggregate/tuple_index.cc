#include "cc/core/aggregate/tuple_index.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "cc/core/aggregate/arg_sort.h"
#include "cc/core/aggregate/hash.h"

namespace tfco {
namespace {

constexpr int kMaxGridBits = 18;

// A second probe is a mispredicted branch, so small tables are kept sparse.
constexpr size_t kSparseSlots = 8;  // For each tuple.
constexpr size_t kMaxSparseSlots = 1 << 16;
// A hash of 32 bits can choose among no more. That is twice the most groups.
constexpr size_t kMaxSlots = size_t{1} << 32;

}  // namespace

KeyId TupleIndex::Append(const KeyId* first, size_t stride) {
  for (size_t part = 0; part < parts_; ++part) {
    tuples_.push_back(first[part * stride]);
  }
  return size_++;
}

// Gives each tuple's place in the grid, or kNoKey if a part is too large.
// Returns whether all have one.
bool TupleIndex::FindPlaces(const KeyId* columns, Span<uint32_t> places) const {
  std::fill(places.begin(), places.end(), 0);
  int shift = 0;
  for (const int bits : grid_bits_) {
    for (uint32_t& place : places) {
      const KeyId id = *columns++;
      place |= id >> bits ? kNoKey : id << shift;
    }
    shift += bits;
  }
  return AllKnown(places);
}

// Makes room for `count` more tuples, or turns to hashing. The grid at least
// doubles, so this happens only a few times.
void TupleIndex::WidenGrid(const KeyId* columns, size_t count) {
  for (int& bits : grid_bits_) {
    bits =
        std::max(bits, BitWidth(*std::max_element(columns, columns + count)));
    columns += count;
  }
  const int bits = std::accumulate(grid_bits_.begin(), grid_bits_.end(), 0);
  grid_ = std::vector<KeyId>(bits <= kMaxGridBits ? 1 << bits : 0, kNoKey);
  if (hashed()) Reserve(size_);
  for (KeyId id = 0; id < size_; ++id) {
    uint32_t found;
    if (hashed()) {
      Hash(tuple(id), {&found, 1});
      Insert({found, id});
    } else {
      FindPlaces(tuple(id), {&found, 1});
      grid_[found] = id;
    }
  }
}

void TupleIndex::AssignInGrid(const KeyId* columns, Span<KeyId> ids) {
  if (!FindPlaces(columns, ids)) {
    WidenGrid(columns, ids.size());
    return Assign(columns, ids);
  }
  KeyId* const grid = grid_.data();
  for (size_t i = 0; i < ids.size(); ++i) {
    KeyId& id = grid[ids[i]];
    if (__builtin_expect(id == kNoKey, false)) {
      id = Append(columns + i, ids.size());
    }
    ids[i] = id;
  }
}

// Takes the parts two at a time, as one word.
void TupleIndex::Hash(const KeyId* columns, Span<uint32_t> hashes) const {
  const size_t count = hashes.size();
  uint64_t wide[kChunkRows];
  std::fill_n(wide, count, Salts()[0]);
  for (size_t part = 0; part < parts_; part += 2) {
    const KeyId* const low = columns + part * count;
    const KeyId* const high = part + 1 < parts_ ? low + count : low;
    for (size_t i = 0; i < count; ++i) {
      wide[i] = HashWord(uint64_t{high[i]} << 32 | low[i], wide[i]);
    }
  }
  for (size_t i = 0; i < count; ++i) hashes[i] = wide[i] >> 32;
}

// Calls `visit(i, place, hash)` on each tuple in turn, with the place of its
// slot or of the empty one at which its search ends.
template <typename Visit>
void TupleIndex::ForEachSlot(const KeyId* columns, size_t count,
                             const Visit& visit) const {
  uint32_t hashes[kChunkRows];
  Hash(columns, {hashes, count});
  const Slot* const slots = slots_.data();
  const auto holds = [&](KeyId id, size_t i) {
    KeyId difference = 0;
    for (size_t part = 0; part < parts_; ++part) {
      difference |= tuple(id)[part] ^ columns[part * count + i];
    }
    return difference == 0;
  };
  for (size_t i = 0; i < std::min(count, kPrefetchDistance); ++i) {
    __builtin_prefetch(slots + Home(hashes[i]));
  }
  for (size_t i = 0; i < count; ++i) {
    if (const size_t later = i + kPrefetchDistance; later < count) {
      __builtin_prefetch(slots + Home(hashes[later]));
    }
    if (const size_t soon = i + kPrefetchDistance / 2; soon < count) {
      const Slot slot = slots[Home(hashes[soon])];
      const size_t likely = slot.hash == hashes[soon] ? slot.id : 0;
      __builtin_prefetch(tuples_.data() + std::min(likely, size_) * parts_);
    }
    size_t place = Home(hashes[i]);
    while (slots[place].id != kNoKey &&
           !(slots[place].hash == hashes[i] && holds(slots[place].id, i))) {
      place = Next(place);
    }
    visit(i, place, hashes[i]);
  }
}

void TupleIndex::Insert(Slot slot) {
  size_t place = Home(slot.hash);
  while (slots_[place].id != kNoKey) place = Next(place);
  slots_[place] = slot;
}

// Slots stand nearly in order of hash, so moving them reads and writes in turn.
void TupleIndex::Reserve(size_t tuples) {
  const size_t wanted =
      std::max(std::min(tuples * kSparseSlots, kMaxSparseSlots), 2 * tuples);
  size_t count = std::max<size_t>(slots_.size(), 16);
  while (count < std::min(wanted, kMaxSlots)) count *= 2;
  if (count == slots_.size()) return;
  LargeVector<Slot> old = std::exchange(slots_, LargeVector<Slot>(count));
  // Which slots are in use cannot be predicted, so they are listed first.
  size_t used = 0;
  for (const Slot slot : old) {
    old[used] = slot;
    used += slot.id != kNoKey;
  }
  for (const Slot slot : Span(old.data(), used)) Insert(slot);
}

void TupleIndex::Assign(const KeyId* columns, Span<KeyId> ids) {
  if (!hashed()) return AssignInGrid(columns, ids);
  // The tuples that this chunk adds may fill the slots a little past half.
  Reserve(std::max(size_, ids.size()));
  ForEachSlot(columns, ids.size(), [&](size_t i, size_t place, uint32_t hash) {
    Slot& slot = slots_[place];
    if (slot.id == kNoKey) slot = {hash, Append(columns + i, ids.size())};
    ids[i] = slot.id;
  });
}

void TupleIndex::Find(const KeyId* columns, Span<KeyId> ids) const {
  if (hashed()) {
    return ForEachSlot(columns, ids.size(), [&](size_t i, size_t place, auto) {
      ids[i] = slots_[place].id;
    });
  }
  FindPlaces(columns, ids);
  for (KeyId& id : ids) id = id == kNoKey ? kNoKey : grid_[id];
}

// Each word holds the ranks of as many parts as fit.
std::vector<KeyId> TupleIndex::Sorted(
    Span<const std::vector<KeyId>> ranks) const {
  std::vector<int> bits;
  std::vector<size_t> word_starts = {0};
  int room = 63;
  for (size_t part = 0; part < parts_; ++part) {
    bits.push_back(BitWidth(std::max<size_t>(ranks[part].size(), 1) - 1));
    if (bits[part] > room) {
      word_starts.push_back(part);
      room = 63;
    }
    room -= bits[part];
  }
  word_starts.push_back(parts_);
  return SortByWords(size_, [&](Span<Ranked> entries, size_t word) {
    const size_t start = word_starts[word], end = word_starts[word + 1];
    for (Ranked& entry : entries) {
      const KeyId* const parts = tuple(entry.id);
      int64_t value = 0;
      for (size_t part = start; part < end; ++part) {
        value = value << bits[part] | ranks[part][parts[part]];
      }
      entry.value = value;
    }
  });
}

}  // namespace tfco
