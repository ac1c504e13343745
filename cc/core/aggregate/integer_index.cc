#include "cc/core/aggregate/integer_index.h"

#include <algorithm>

#include "cc/core/aggregate/arg_sort.h"

namespace tfco {

void IntegerIndex::Find(const int64_t* keys, Span<KeyId> ids) const {
  if (hashed_) return slots_.FindEach(keys, ids);
  const KeyId* const window = window_.data();
  const uint64_t start = window_start_, size = window_.size();
  for (size_t i = 0; i < ids.size(); ++i) {
    PrefetchNextChunk(keys + i);
    const uint64_t offset = keys[i] - start;
    ids[i] = offset < size ? window[offset] : kNoKey;
  }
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

void IntegerIndex::Assign(Column column, Selection selection, KeyId* ids) {
  int64_t scratch[kChunkRows];
  Assign(ToWorkingForm(column, selection, scratch), {ids, selection.size});
}

void IntegerIndex::Find(Column column, Selection selection, KeyId* ids) const {
  int64_t scratch[kChunkRows];
  Find(ToWorkingForm(column, selection, scratch), {ids, selection.size});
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
  slots_ = HashSlots<int64_t>();
  const uint64_t margin = range / 2 + 16;
  window_start_ = *low - margin;
  window_.resize(range + 2 * margin, kNoKey);
  for (KeyId id = 0; id < size(); ++id) window_[keys_[id] - window_start_] = id;
}

std::vector<KeyId> IntegerIndex::Sorted() const { return ArgSort(keys_); }

}  // namespace tfco
