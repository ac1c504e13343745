// The values themselves, or the last few of them.

#include <algorithm>
#include <limits>
#include <string>
#include <type_traits>
#include <vector>

#include "cc/core/aggregate/large_vector.h"
#include "cc/core/aggregate/statistic.h"

namespace tfco::statistics {
namespace {

constexpr size_t kWholeList = size_t{1} << 62;
// Up to this many of the last items are kept in order as they come.
constexpr size_t kMaxKeptSorted = 8;
constexpr int64_t kNoFloor = std::numeric_limits<int64_t>::min();

// The forms in which a value or an order is held. Each names the working form
// that it is made from, what stands for a null in an order, and how it is
// stored.

struct Number {
  using Working = int64_t;
  static Number Null() { return {std::numeric_limits<int64_t>::max()}; }
  static Number Of(Working word) { return {word}; }

  bool operator<(const Number& other) const { return word < other.word; }
  void Store(ColumnType type, void* out, size_t index) const {
    FromWorkingForm(word, type, out, index);
  }
  void Write(Conversion conversion, ByteWriter* writer) const;
  bool Read(ByteReader* reader) { return reader->Read(&word); }

  int64_t word;
};

struct String {
  using Working = std::string_view;
  static String Null() { return {"", true}; }
  static String Of(Working text) { return {std::string(text), false}; }

  bool operator<(const String& other) const {
    return is_null != other.is_null ? is_null < other.is_null
                                    : text < other.text;
  }
  void Store(ColumnType, void* out, size_t index) const {
    static_cast<std::string_view*>(out)[index] = text;
  }
  void Write(Conversion conversion, ByteWriter* writer) const {
    if (conversion == Conversion::kNullsToOtherKind) {
      return Number::Null().Write(Conversion::kNone, writer);
    }
    writer->Write(is_null);
    writer->WriteArray(text);
  }
  bool Read(ByteReader* reader) {
    return reader->Read(&is_null) && reader->ReadArray(&text);
  }

  std::string text;
  uint8_t is_null;
};

void Number::Write(Conversion conversion, ByteWriter* writer) const {
  if (conversion == Conversion::kNullsToOtherKind) {
    return String::Null().Write(Conversion::kNone, writer);
  }
  const bool converts =
      conversion == Conversion::kIntegersToDoubles && word != Null().word;
  writer->Write(converts ? WordAsDouble(word) : word);
}

struct Unordered {
  void Write(Conversion, ByteWriter*) const {}
  bool Read(ByteReader*) { return true; }
};

// A chunk of a column in one of those forms.
template <typename Form>
class Chunk {
 public:
  Chunk(const Column* column, Selection selection)
      : working_(ToWorkingForm(*column, selection, scratch_)) {
    FindNulls(*column, selection, nulls_);
  }

  bool is_null(size_t i) const { return nulls_[i]; }
  Form operator[](size_t i) const {
    return nulls_[i] ? Form::Null() : Form::Of(working_[i]);
  }

 private:
  typename Form::Working scratch_[kChunkRows];
  const typename Form::Working* working_;
  bool nulls_[kChunkRows];
};

template <>
class Chunk<Unordered> {
 public:
  Chunk(const Column*, Selection) {}
  Unordered operator[](size_t) const { return {}; }
};

template <typename Value, typename Order>
class Lists : public Accumulator {
 public:
  Lists(ColumnType type, size_t last)
      : Accumulator({type, std::nullopt}), last_(last) {}

  void Grow(size_t cells, size_t) override {
    lists_.resize(cells);
    if (has_floors()) floors_.resize(cells, kNoFloor);
  }

  void Add(const Entries& entries, size_t) override {
    if (!has_floors()) return AddAll(entries);
    // In random order, few values reach their cell's floor.
    const Chunk<Number> orders(entries.order, entries.rows);
    Cell cells[kChunkRows];
    size_t elements[kChunkRows], rows[kChunkRows];
    uint32_t kept[kChunkRows];
    size_t count = 0;
    ForEachIndexed(floors_, entries.cells, [&](int64_t floor, size_t i) {
      kept[count] = i;
      count += orders[i].word >= floor;
    });
    for (size_t i = 0; i < count; ++i) {
      cells[i] = entries.cells[kept[i]];
      elements[i] = entries.elements[kept[i]];
      rows[i] = entries.rows[kept[i]];
    }
    Entries chosen = entries;
    chosen.cells = {cells, count};
    chosen.elements = Selection::Of(elements, count);
    chosen.rows = Selection::Of(rows, count);
    AddAll(chosen);
  }

  size_t ResultSize(Cell cell) const override {
    return std::min(lists_[cell].size(), last_);
  }

  Status Results(Span<const Cell> cells, void* out) const override {
    std::vector<const Item*> items;
    size_t index = 0;
    for (const Cell cell : cells) {
      items.clear();
      for (const Item& item : lists_[cell]) items.push_back(&item);
      SortByOrder(items, [](const Item* item) -> const Item& { return *item; });
      for (size_t i = items.size() - ResultSize(cell); i < items.size(); ++i) {
        items[i]->value.Store(kind().type, out, index++);
      }
    }
    return {};
  }

  void Release(Cell cell) override { lists_[cell] = List(); }

  void Write(Cell cell, Conversions conversions,
             ByteWriter* writer) const override {
    writer->Write<uint64_t>(lists_[cell].size());
    for (const Item& item : lists_[cell]) {
      item.value.Write(conversions.values, writer);
      item.Order::Write(conversions.order, writer);
    }
  }

  Status Merge(Cell cell, ByteReader* reader, Layout) override {
    uint64_t size;
    if (!reader->Read(&size)) return GroupCutShort();
    for (; size > 0; --size) {
      Item item;
      if (!item.value.Read(reader) || !item.Order::Read(reader)) {
        return GroupCutShort();
      }
      Append(std::move(item), cell);
    }
    return {};
  }

 private:
  // The order is a base so that having none takes no room.
  struct Item : Order {
    Value value;
  };
  // Items of equal order stand as they came.
  using List = std::vector<Item>;

  template <typename Sequence, typename ItemOf>
  static void SortByOrder(Sequence& elements, const ItemOf& item_of) {
    if constexpr (!std::is_same_v<Order, Unordered>) {
      const auto before = [&](const auto& a, const auto& b) {
        return item_of(a) < item_of(b);
      };
      if (std::is_sorted(elements.begin(), elements.end(), before)) return;
      std::stable_sort(elements.begin(), elements.end(), before);
    }
  }

  bool has_floors() const {
    return std::is_same_v<Order, Number> && last_ != kWholeList;
  }

  void AddAll(const Entries& entries) {
    const Chunk<Value> values(&entries.values, entries.elements);
    const Chunk<Order> orders(entries.order, entries.rows);
    const Span<const Cell> cells = entries.cells;
    for (size_t i = 0; i < std::min(cells.size(), kPrefetchDistance); ++i) {
      __builtin_prefetch(&lists_[cells[i]]);
    }
    for (size_t i = 0; i < cells.size(); ++i) {
      PrefetchAhead(lists_, cells, i);
      if (const size_t soon = i + kPrefetchDistance / 2; soon < cells.size()) {
        const List& list = lists_[cells[soon]];
        __builtin_prefetch(list.data() + list.size() - !list.empty());
      }
      if (!values.is_null(i)) Append({orders[i], values[i]}, cells[i]);
    }
  }

  void Append(Item item, Cell cell) {
    List& list = lists_[cell];
    if constexpr (!std::is_same_v<Order, Unordered>) {
      if (last_ <= kMaxKeptSorted) {
        InsertInOrder(std::move(item), list);
        if (list.size() == last_) RaiseFloor(cell);
        return;
      }
    }
    // Dropping at least half at a time keeps the work linear.
    list.push_back(std::move(item));
    if (list.size() < 2 * last_ + 8) return;
    SortByOrder(list, [](const Item& held) -> const Item& { return held; });
    list.erase(list.begin(), list.end() - last_);
    RaiseFloor(cell);
  }

  // The list is sorted, and never grows past `last_`.
  void InsertInOrder(Item item, List& list) const {
    size_t i = 0;
    if (list.size() < last_) {
      if (list.empty()) list.reserve(std::min<size_t>(last_, 2));
      list.emplace_back();
      for (i = list.size() - 1; i > 0 && item < list[i - 1]; --i) {
        list[i] = std::move(list[i - 1]);
      }
    } else if (item < list.front()) {
      return;
    } else {
      for (; i + 1 < last_ && !(item < list[i + 1]); ++i) {
        list[i] = std::move(list[i + 1]);
      }
    }
    list[i] = std::move(item);
  }

  // The cell's list is sorted and has `last_` items.
  void RaiseFloor([[maybe_unused]] Cell cell) {
    if constexpr (std::is_same_v<Order, Number>) {
      floors_[cell] = lists_[cell].front().word;
    }
  }

  const size_t last_;
  LargeVector<List> lists_;
  // For each cell, an order below which no item can be among the last.
  LargeVector<int64_t> floors_;
};

template <typename Value>
std::unique_ptr<Accumulator> Make(ColumnType type,
                                  std::optional<ColumnType> order,
                                  size_t last) {
  if (!order) return std::make_unique<Lists<Value, Unordered>>(type, last);
  if (order == ColumnType::kString) {
    return std::make_unique<Lists<Value, String>>(type, last);
  }
  return std::make_unique<Lists<Value, Number>>(type, last);
}

Status MakeList(const StatisticOptions& options,
                std::unique_ptr<Accumulator>* made) {
  const double wanted =
      options.parameters.empty() ? kWholeList : options.parameters[0];
  if (!(wanted >= 1)) {
    return Status::Invalid("last must be at least 1, got ", wanted);
  }
  const size_t last = std::min<double>(wanted, kWholeList);
  const ColumnType type = *options.values;
  *made = type == ColumnType::kString ? Make<String>(type, options.order, last)
                                      : Make<Number>(type, options.order, last);
  return {};
}

}  // namespace

// The values as they came, or stably sorted by their rows' order, whose nulls
// sort last. The parameter, `last`, keeps only so many from the end, and a cell
// then holds at most 2 * last + 8.
const StatisticKind kList = {"list", StatisticKind::kAnyValues,
                             StatisticKind::kOrder, /*parameters=*/{0, 1},
                             MakeList};

}  // namespace tfco::statistics
