// Every field of an Example has a length, and a tag of one byte:
//
//   Example    1: Features
//   Features   1: an entry for each feature
//   entry      1: the key, 2: Feature
//   Feature    1: BytesList, 2: FloatList or 3: Int64List
//   a list     1: each string, or all numbers packed
//
// A length comes before its content, so each row is measured and then written.

#include "cc/core/examples.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "cc/core/trees/wire.h"

namespace tfco {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "floats are copied");

template <typename T>
constexpr bool kIsText = std::is_same_v<T, std::string_view>;

// The number of the field of Feature that holds a list of T.
template <typename T>
constexpr uint32_t kListField = kIsText<T>                 ? 1
                                : std::is_same_v<T, float> ? 2
                                                           : 3;

// Rows are taken in blocks, a column at a time, so that the inner loops are of
// one type. The messages of a block stay in the cache.
constexpr size_t kBlockRows = 32;

size_t VarintSize(uint64_t value) {
  return value < 0x80 ? 1 : (70 - __builtin_clzll(value)) / 7;
}

size_t FieldSize(size_t content) { return 1 + VarintSize(content) + content; }

char* WriteVarint(uint64_t value, char* out) {
  for (; value >= 0x80; value >>= 7) *out++ = static_cast<char>(value | 0x80);
  *out++ = static_cast<char>(value);
  return out;
}

char* WriteHeader(uint32_t number, size_t content, char* out) {
  *out++ = static_cast<char>(wire::Bytes(number));
  return WriteVarint(content, out);
}

char* WriteText(std::string_view text, char* out) {
  return std::copy(text.begin(), text.end(), WriteHeader(1, text.size(), out));
}

size_t ValueSize(int64_t value) { return VarintSize(value); }
size_t ValueSize(float) { return sizeof(float); }
size_t ValueSize(std::string_view value) { return FieldSize(value.size()); }

char* WriteValue(int64_t value, char* out) { return WriteVarint(value, out); }
char* WriteValue(float value, char* out) {
  std::memcpy(out, &value, sizeof(value));
  return out + sizeof(value);
}
char* WriteValue(std::string_view value, char* out) {
  return WriteText(value, out);
}

// The entry of one column in one row, with the size of each nested message.
template <typename T>
class Entry {
 public:
  Entry(const ExampleColumn& column, Span<const T> all, size_t row)
      : key_(column.key) {
    if (column.missing.empty() || !column.missing[row]) {
      const Span<const int64_t> splits = column.row_splits;
      const size_t first = splits.empty() ? row : splits[row];
      const size_t count = splits.empty() ? 1 : splits[row + 1] - first;
      values_ = all.subspan(first * column.width, count * column.width);
      for (const T& value : values_) content_ += ValueSize(value);
      list_ = kIsText<T> || values_.empty() ? content_ : FieldSize(content_);
      feature_ = FieldSize(list_);
    }
    entry_ = FieldSize(key_.size()) + FieldSize(feature_);
  }

  size_t size() const { return FieldSize(entry_); }

  char* Write(char* out) const {
    out = WriteText(key_, WriteHeader(1, entry_, out));
    out = WriteHeader(2, feature_, out);
    if (feature_ > 0) out = WriteHeader(kListField<T>, list_, out);
    if (list_ > content_) out = WriteHeader(1, content_, out);
    for (const T& value : values_) out = WriteValue(value, out);
    return out;
  }

 private:
  std::string_view key_;
  Span<const T> values_;
  size_t content_ = 0, list_ = 0, feature_ = 0, entry_;
};

// Calls `visit(i, entry)` for row begin + i of each column, for i < count.
template <typename Visit>
void ForEachEntry(Span<const ExampleColumn> columns, size_t begin, size_t count,
                  const Visit& visit) {
  for (const ExampleColumn& shared : columns) {
    const auto visit_rows = [&](auto values) {
      const ExampleColumn column = shared;  // No write can alias a copy.
      for (size_t i = 0; i < count; ++i) {
        visit(i, Entry(column, values, begin + i));
      }
    };
    std::visit(visit_rows, shared.values);
  }
}

Status CheckRows(const ExampleColumn& column) {
  const Span<const int64_t> splits = column.row_splits;
  if (!splits.empty()) {
    if (splits.front() != 0 ||
        static_cast<size_t>(splits.back()) != column.num_items) {
      return Status::Invalid("the row splits of '", column.key,
                             "' must run from 0 to ", column.num_items,
                             ", got ", splits.front(), " to ", splits.back());
    }
    const int64_t* fall = std::is_sorted_until(splits.begin(), splits.end());
    if (fall != splits.end()) {
      return Status::Invalid("the row splits of '", column.key,
                             "' must not decrease, got ", fall[-1], " and ",
                             fall[0]);
    }
  }
  if (!column.missing.empty() && column.missing.size() != column.num_rows()) {
    return Status::Invalid("'", column.key, "' has ", column.num_rows(),
                           " rows, but its mask has ", column.missing.size());
  }
  return {};
}

}  // namespace

Status RowSplitsOfSparse(Span<const int64_t> indices, int64_t num_rows,
                         int64_t num_columns,
                         std::vector<int64_t>* row_splits) {
  if (num_rows < 0 || num_columns < 0) {
    return Status::Invalid("has the shape [", num_rows, ", ", num_columns, "]");
  }
  row_splits->assign(static_cast<size_t>(num_rows) + 1, 0);
  int64_t* const lengths = row_splits->data() + 1;
  int64_t last_row = 0;
  for (size_t i = 0; i + 1 < indices.size(); i += 2) {
    const int64_t row = indices[i], column = indices[i + 1];
    if (row < 0 || row >= num_rows || column < 0 || column >= num_columns) {
      return Status::Invalid("has the index [", row, ", ", column,
                             "], outside its shape [", num_rows, ", ",
                             num_columns, "]");
    }
    if (row < last_row || column < lengths[row]) {
      return Status::Invalid("has the index [", row, ", ", column,
                             "] twice or out of order");
    }
    if (column > lengths[row]) {
      return Status::Invalid(
          "has a hole before [", row, ", ", column,
          "], which a list would lose: make it dense, or give its values and "
          "its indices as two ragged features");
    }
    ++lengths[row];
    last_row = row;
  }
  std::partial_sum(lengths, lengths + num_rows, lengths);
  return {};
}

Status PrepareExampleColumns(std::vector<ExampleColumn>* columns) {
  if (columns->empty()) return Status::Invalid("there must be a feature");
  std::sort(columns->begin(), columns->end(),
            [](const auto& a, const auto& b) { return a.key < b.key; });
  const ExampleColumn* previous = nullptr;
  for (const ExampleColumn& column : *columns) {
    TFCO_RETURN_IF_ERROR(CheckRows(column));
    if (previous && previous->key == column.key) {
      return Status::Invalid("two features have the key '", column.key, "'");
    }
    if (previous && previous->num_rows() != column.num_rows()) {
      return Status::Invalid("features must have equal numbers of rows, but '",
                             previous->key, "' has ", previous->num_rows(),
                             " and '", column.key, "' has ", column.num_rows());
    }
    previous = &column;
  }
  return {};
}

Status EncodeExamples(Span<const ExampleColumn> columns, size_t begin,
                      size_t end,
                      const std::function<char*(size_t, size_t)>& allocate) {
  for (; begin < end; begin += kBlockRows) {
    const size_t count = std::min(kBlockRows, end - begin);
    size_t sizes[kBlockRows] = {};
    ForEachEntry(columns, begin, count, [&](size_t i, const auto& entry) {
      sizes[i] += entry.size();
    });
    char* cursors[kBlockRows];
    for (size_t i = 0; i < count; ++i) {
      const size_t size = FieldSize(sizes[i]);
      if (size > kMaxExampleBytes) {
        return Status::Invalid("row ", begin + i, " would take ", size,
                               " bytes, but an Example must be under 2 GiB");
      }
      cursors[i] = WriteHeader(1, sizes[i], allocate(begin + i, size));
    }
    ForEachEntry(columns, begin, count, [&](size_t i, const auto& entry) {
      cursors[i] = entry.Write(cursors[i]);
    });
  }
  return {};
}

}  // namespace tfco
