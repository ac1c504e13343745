#include "cc/core/aggregate/arg_sort.h"

#include <algorithm>
#include <utility>

#include "cc/core/aggregate/large_vector.h"

namespace tfco {
namespace {

constexpr size_t kFewEntries = 24;
constexpr int kMaxDigitBits = 11;

// Quick where every entry is near its place.
void InsertInOrder(Span<const Ranked> entries, Ranked* out) {
  for (size_t i = 0; i < entries.size(); ++i) {
    const Ranked entry = entries[i];
    size_t slot = i;
    for (; slot > 0 && entry.value < out[slot - 1].value; --slot) {
      out[slot] = out[slot - 1];
    }
    out[slot] = entry;
  }
}

std::vector<uint32_t> Ids(Span<const Ranked> entries) {
  std::vector<uint32_t> ids(entries.size());
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = entries[i].id;
  return ids;
}

}  // namespace

// Deals the entries into buckets by the leading bits of their range, and sorts
// the large buckets in the same way. One pass of insertion finishes the rest.
void SortByValue(Span<Ranked> entries, Ranked* scratch) {
  if (entries.size() <= kFewEntries) {
    return InsertInOrder(entries, entries.data());
  }
  int64_t low = entries[0].value, high = low;
  for (const Ranked& entry : entries) {
    low = std::min(low, entry.value);
    high = std::max(high, entry.value);
  }
  if (low == high) return;
  const int bits = std::min(BitWidth(entries.size()), kMaxDigitBits);
  const int shift =
      std::max(BitWidth(static_cast<uint64_t>(high) - low) - bits, 0);
  const auto digit = [=](const Ranked& entry) {
    return (static_cast<uint64_t>(entry.value) - low) >> shift;
  };

  uint32_t storage[1 << kMaxDigitBits];
  const Span<uint32_t> ends(storage, size_t{1} << bits);
  std::fill(ends.begin(), ends.end(), 0);
  for (const Ranked& entry : entries) ++ends[digit(entry)];
  uint32_t start = 0;
  for (uint32_t& end : ends) start += std::exchange(end, start);
  for (const Ranked& entry : entries) scratch[ends[digit(entry)]++] = entry;

  start = 0;
  for (const uint32_t end : ends) {
    if (end - start > kFewEntries) {
      SortByValue({scratch + start, end - start}, entries.data());
    }
    start = end;
  }
  InsertInOrder({scratch, entries.size()}, entries.data());
}

std::vector<uint32_t> SortByWords(
    size_t count, const std::function<void(Span<Ranked>, size_t)>& fill) {
  LargeVector<Ranked> entries(count), scratch(count);
  for (uint32_t id = 0; id < count; ++id) entries[id].id = id;
  struct Tie {
    Span<Ranked> entries;
    size_t shared_words;
  };
  std::vector<Tie> ties = {{entries, 0}};
  while (!ties.empty()) {
    const auto [tied, shared_words] = ties.back();
    ties.pop_back();
    fill(tied, shared_words);
    SortByValue(tied, scratch.data());
    for (size_t start = 0, end = 0; start < tied.size(); start = end) {
      while (end < tied.size() && tied[end].value == tied[start].value) ++end;
      if (end - start == 1) continue;
      ties.push_back({tied.subspan(start, end - start), shared_words + 1});
    }
  }
  return Ids(entries);
}

std::vector<uint32_t> ArgSort(Span<const int64_t> values) {
  LargeVector<Ranked> entries(values.size()), scratch(values.size());
  for (uint32_t id = 0; id < values.size(); ++id) {
    entries[id] = {values[id], id};
  }
  SortByValue(entries, scratch.data());
  return Ids(entries);
}

}  // namespace tfco
