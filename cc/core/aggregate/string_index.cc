#include "cc/core/aggregate/string_index.h"

#include <algorithm>
#include <map>
#include <utility>

#include "cc/core/aggregate/arg_sort.h"

namespace tfco {
namespace {

// The most bytes that fit in a word beside their number.
constexpr size_t kPrefixBytes = 7;

// From here on, reading a string costs more than asking if it was just read.
constexpr size_t kLongString = 4096;

// An integer that orders strings as their first seven bytes do, and then by
// length. Distinct strings can tie only if both are longer.
int64_t Prefix(std::string_view key) {
  uint64_t word = 0;
  key.copy(reinterpret_cast<char*>(&word), kPrefixBytes);
  const uint64_t length = std::min(key.size(), kPrefixBytes + 1);
  return (__builtin_bswap64(word) | length) ^ uint64_t { 1 } << 63;
}

// For strings of at least 8 bytes. Most are too short to repay calling memcmp.
bool AreEqual(std::string_view a, std::string_view b) {
  if (a.size() != b.size() || a.size() > 32) return a == b;
  const auto difference = [&](size_t place) {
    place = std::min(place, a.size() - 8);
    return Load<uint64_t>(&a[place]) ^ Load<uint64_t>(&b[place]);
  };
  return (difference(0) | difference(8) | difference(16) | difference(24)) == 0;
}

const CodedText* CodesOf(const Column& column) {
  return column.text ? column.text->coded() : nullptr;
}

}  // namespace

// Selected strings and their fingerprints.
class StringIndex::Chunk {
 public:
  Chunk(Column column, Selection selection)
      : column_(column), selection_(selection) {
    if (column.try_fingerprints &&
        column.try_fingerprints(column.data, selection, fingerprints_)) {
      return;
    }
    ViewTexts();
    const SaltArray salts = Salts();
    bool has_hashes = false;
    for (size_t i = 0; i < selection.size; ++i) {
      if (Fingerprint::TryWhole(texts_[i], &fingerprints_[i])) continue;
      const size_t first = FirstAlike(i);
      fingerprints_[i] = first < i ? fingerprints_[first]
                                   : Fingerprint::Hashed(texts_[i], salts);
      has_hashes = true;
    }
    has_hashes_ = has_hashes;
  }

  const Fingerprint* fingerprints() const { return fingerprints_; }
  bool has_hashes() const { return has_hashes_; }

  // Needs ViewTexts first, unless there are hashes.
  std::string_view text(size_t i) const { return texts_[i]; }
  void ViewTexts() {
    if (!has_texts_) ToWorkingForm(column_, selection_, texts_);
    has_texts_ = true;
  }

  // The first place that views the same long string, or else `i`. Arrow's views
  // let any number of rows share one. Needs the texts.
  size_t FirstAlike(size_t i) const {
    return texts_[i].size() < kLongString ? i : FirstPlaceOfView(i);
  }

 private:
  [[gnu::noinline]] size_t FirstPlaceOfView(size_t i) const {
    const std::pair view(texts_[i].data(), texts_[i].size());
    return first_places_.try_emplace(view, i).first->second;
  }

  mutable std::map<std::pair<const char*, size_t>, size_t> first_places_;
  const Column column_;
  const Selection selection_;
  bool has_hashes_ = false, has_texts_ = false;
  Fingerprint fingerprints_[kChunkRows];
  union {  // Or each string_view would clear itself.
    std::string_view texts_[kChunkRows];
  };
};

KeyId StringIndex::FindOne(std::string_view text,
                           Fingerprint fingerprint) const {
  return slots_.Find(fingerprint, [&](KeyId id) {
    return !fingerprint.is_hash() || key(id) == text;
  });
}

void StringIndex::FindChunk(const Chunk& chunk, Span<KeyId> ids) const {
  const Fingerprint* const fingerprints = chunk.fingerprints();
  slots_.FindEach(fingerprints, ids);
  if (!chunk.has_hashes()) return;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!fingerprints[i].is_hash() || ids[i] == kNoKey) continue;
    if (const size_t first = chunk.FirstAlike(i); first < i) {
      ids[i] = ids[first];
    } else if (!AreEqual(key(ids[i]), chunk.text(i))) {
      ids[i] = FindOne(chunk.text(i), fingerprints[i]);
    }
  }
}

void StringIndex::Find(Column column, Selection selection, KeyId* ids) const {
  const CodedText* const coded = CodesOf(column);
  if (!coded) return FindChunk(Chunk(column, selection), {ids, selection.size});
  if (coded->serial_number() != serial_number_) {
    return std::fill(ids, ids + selection.size, kNoKey);
  }
  size_t codes[kChunkRows];
  coded->Codes(selection, codes);
  for (size_t i = 0; i < selection.size; ++i) ids[i] = id_of_code_[codes[i]];
}

void StringIndex::Assign(Column column, Selection selection, KeyId* ids) {
  if (const CodedText* coded = CodesOf(column)) {
    return AssignCodes(*coded, selection, ids);
  }
  Chunk chunk(column, selection);
  FindChunk(chunk, {ids, selection.size});
  ForEachUnknown({ids, selection.size}, [&](size_t i) {
    chunk.ViewTexts();
    if (const size_t first = chunk.FirstAlike(i); first < i) {
      ids[i] = ids[first];
      return;
    }
    const Fingerprint fingerprint = chunk.fingerprints()[i];
    ids[i] = FindOne(chunk.text(i), fingerprint);
    if (ids[i] == kNoKey) ids[i] = Add(chunk.text(i), fingerprint);
  });
}

void StringIndex::AssignCodes(const CodedText& text, Selection selection,
                              KeyId* ids) {
  if (text.serial_number() != serial_number_) {
    for (const size_t code : codes_met_) id_of_code_[code] = kNoKey;
    codes_met_.clear();
    const size_t size = std::max<size_t>(text.entries().size, 1);
    if (id_of_code_.size() < size) id_of_code_.resize(size, kNoKey);
    serial_number_ = text.serial_number();
  }
  size_t codes[kChunkRows];
  text.Codes(selection, codes);
  const auto translate = [&] {
    for (size_t i = 0; i < selection.size; ++i) ids[i] = id_of_code_[codes[i]];
  };
  translate();
  const size_t known = codes_met_.size();
  ForEachUnknown({ids, selection.size}, [&](size_t i) {
    if (id_of_code_[codes[i]] != kNoKey) return;
    codes_met_.push_back(codes[i]);
    id_of_code_[codes[i]] = 0;  // For now, so that it is listed once.
  });
  if (codes_met_.size() == known) return;
  const auto met = Selection::Of(&codes_met_[known], codes_met_.size() - known);
  Assign(text.entries().column, met, ids);
  for (size_t i = 0; i < met.size; ++i) id_of_code_[met[i]] = ids[i];
  translate();
}

KeyId StringIndex::Add(std::string_view text, Fingerprint fingerprint) {
  const KeyId id = size();
  bytes_.append(text);
  offsets_.push_back(bytes_.size());
  fingerprints_.push_back(fingerprint);
  if (!slots_.TryAdd(fingerprint, id)) slots_.Rebuild(fingerprints_);
  return id;
}

// Sorts seven bytes at a time, so that comparisons never leave the array.
std::vector<KeyId> StringIndex::Sorted() const {
  return SortByWords(size(), [&](Span<Ranked> entries, size_t word) {
    for (Ranked& entry : entries) {
      entry.value = Prefix(key(entry.id).substr(word * kPrefixBytes));
    }
  });
}

}  // namespace tfco
