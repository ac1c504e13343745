// The exact number of distinct values.

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>

#include "cc/core/aggregate/group_table.h"
#include "cc/core/aggregate/hash.h"
#include "cc/core/aggregate/statistic.h"

namespace tfco::statistics {
namespace {

// Open addressing, at most three quarters full.
class WordSet {
 public:
  size_t size() const { return size_; }

  void Insert(int64_t word, uint64_t salt) {
    if (word == kVacant) {
      size_ += !has_vacant_;
      has_vacant_ = true;
      return;
    }
    if (size_ >= capacity() / 4 * 3) Double(salt);
    int64_t& slot = SlotFor(word, salt);
    size_ += slot == kVacant;
    slot = word;
  }

  void Prefetch(int64_t word, uint64_t salt) const {
    if (slots_) __builtin_prefetch(&slots_[Home(word, salt)]);
  }

  template <typename Visit>
  void ForEach(const Visit& visit) const {
    if (has_vacant_) visit(kVacant);
    for (size_t i = 0; i < capacity(); ++i) {
      if (slots_[i] != kVacant) visit(slots_[i]);
    }
  }

 private:
  static constexpr int64_t kVacant = 0;

  size_t capacity() const { return slots_ ? size_t{1} << bits_ : 0; }
  size_t Home(int64_t word, uint64_t salt) const {
    return HashWord(word, salt) >> (64 - bits_);
  }

  int64_t& SlotFor(int64_t word, uint64_t salt) {
    size_t i = Home(word, salt);
    while (slots_[i] != word && slots_[i] != kVacant) {
      i = (i + 1) & (capacity() - 1);
    }
    return slots_[i];
  }

  void Double(uint64_t salt) {
    WordSet larger;
    larger.bits_ = slots_ ? bits_ + 1 : 2;
    larger.slots_ = std::make_unique<int64_t[]>(size_t{1} << larger.bits_);
    ForEach([&](int64_t word) { larger.SlotFor(word, salt) = word; });
    slots_ = std::move(larger.slots_);
    bits_ = larger.bits_;
  }

  std::unique_ptr<int64_t[]> slots_;
  size_t size_ = 0;
  uint8_t bits_ = 0;
  bool has_vacant_ = false;
};

// A set holds numbers as their words, and strings as their ids in an index that
// all cells share.
class CountDistinct : public Accumulator {
 public:
  explicit CountDistinct(ColumnType type)
      : Accumulator({ColumnType::kInt64, 1}) {
    if (type == ColumnType::kString) strings_.emplace();
  }

  void Grow(size_t cells, size_t) override { sets_.resize(cells); }

  Work work() const override {
    return strings_ ? Work::kIndivisible : Work::kCostly;
  }

  void Add(const Entries& entries, size_t) override {
    bool nulls[kChunkRows];
    FindNulls(entries.values, entries.elements, nulls);
    int64_t scratch[kChunkRows];
    const Span<const Cell> cells = entries.cells;
    const int64_t* words = scratch;
    if (strings_) {
      AssignIds(entries.values, entries.elements, scratch);
    } else {
      words = ToWorkingForm(entries.values, entries.elements, scratch);
    }
    for (size_t i = 0; i < cells.size(); ++i) {
      PrefetchAhead(sets_, cells, i);
      if (const size_t soon = i + kPrefetchDistance / 2; soon < cells.size()) {
        sets_[cells[soon]].Prefetch(words[soon], salt_);
      }
      if (!nulls[i]) sets_[cells[i]].Insert(words[i], salt_);
    }
  }

  Status Results(Span<const Cell> cells, void* out) const override {
    for (size_t i = 0; i < cells.size(); ++i) {
      static_cast<int64_t*>(out)[i] = sets_[cells[i]].size();
    }
    return {};
  }

  void Release(Cell cell) override { sets_[cell] = WordSet(); }

  // Sorted, so that the bytes do not depend on the salt.
  void Write(Cell cell, Conversions conversions,
             ByteWriter* writer) const override {
    const bool as_doubles =
        conversions.values == Conversion::kIntegersToDoubles;
    std::vector<int64_t> words;
    sets_[cell].ForEach([&](int64_t word) { words.push_back(word); });
    std::sort(words.begin(), words.end());
    writer->Write<uint64_t>(words.size());
    for (const int64_t word : words) {
      strings_ ? writer->WriteArray(strings_->key(word))
               : writer->Write(as_doubles ? WordAsDouble(word) : word);
    }
  }

  Status Merge(Cell cell, ByteReader* reader, Layout) override {
    uint64_t size;
    if (!reader->Read(&size)) return GroupCutShort();
    for (std::string text; size > 0; --size) {
      int64_t word;
      if (!(strings_ ? reader->ReadArray(&text) : reader->Read(&word))) {
        return GroupCutShort();
      }
      const std::string_view view = text;
      if (strings_) {
        AssignIds({ColumnType::kString, &view}, Selection::Run(0, 1), &word);
      }
      sets_[cell].Insert(word, salt_);
    }
    return {};
  }

 private:
  void AssignIds(Column texts, Selection selection, int64_t* words) {
    KeyId ids[kChunkRows];
    strings_->Assign(texts, selection, ids);
    if (strings_->size() > kMaxGroups) throw std::length_error("many strings");
    std::copy_n(ids, selection.size, words);
  }

  const uint64_t salt_ = Salts()[0];
  std::optional<StringIndex> strings_;
  LargeVector<WordSet> sets_;
};

Status MakeCountDistinct(const StatisticOptions& options,
                         std::unique_ptr<Accumulator>* made) {
  *made = std::make_unique<CountDistinct>(*options.values);
  return {};
}

}  // namespace

// An int64. Memory grows with it, and counts as exhausted past 2^31 distinct
// strings in all cells together.
const StatisticKind kCountDistinct = {
    "count_distinct", StatisticKind::kAnyValues, StatisticKind::kNothingElse,
    /*parameters=*/{}, MakeCountDistinct};

}  // namespace tfco::statistics
