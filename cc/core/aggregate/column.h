// Columns of any element type, and the few working forms in which the group
// table and the accumulators compute with their elements:
//
//   float, double   the number, converted
//   string_view     a view of the string
//   int64_t         a "word", which orders and compares as the number does
//
// The word of most integers is the integer itself. That of a uint64 is 2^63
// less, so 0 becomes INT64_MIN. That of a float is the bits of its double, with
// all but the sign flipped if it is negative; -0 and subnormals become 0.

#ifndef TFCO_CC_CORE_AGGREGATE_COLUMN_H_
#define TFCO_CC_CORE_AGGREGATE_COLUMN_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tfco {

// Rows are worked on in chunks of at most this many, which stay in the cache.
inline constexpr size_t kChunkRows = 1024;

enum class ColumnType {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat,
  kDouble,
  kString,
};

inline bool IsInteger(ColumnType type) { return type < ColumnType::kFloat; }

// As TensorFlow spells it. Stored signatures hold these names.
std::string_view Name(ColumnType type);

// Up to kChunkRows positions: a run from `start`, or those in `list`.
struct Selection {
  static Selection Run(size_t start, size_t size) { return {size, start, {}}; }
  static Selection Of(const size_t* list, size_t size) {
    return {size, 0, list};
  }

  size_t operator[](size_t i) const { return list ? list[i] : start + i; }

  size_t size;
  size_t start;
  const size_t* list;
};

// Calls `visit(i, selection[i])`, in a loop of its own for a run.
template <typename Visit>
void ForEachSelected(Selection selection, const Visit& visit) {
  if (const size_t* list = selection.list) {
    for (size_t i = 0; i < selection.size; ++i) visit(i, list[i]);
  } else {
    for (size_t i = 0; i < selection.size; ++i) visit(i, selection.start + i);
  }
}

// Call on reading `element` of a run, to have the next chunk in the cache. The
// processor does not fetch that far, as other work comes between two chunks.
template <typename Element>
void PrefetchNextChunk(const Element* element) {
  // As an integer, since the address may lie past the end.
  const uintptr_t later =
      reinterpret_cast<uintptr_t>(element) + kChunkRows * sizeof(Element);
  __builtin_prefetch(reinterpret_cast<const void*>(later), /*write=*/0,
                     /*locality=*/2);
}

// Sets out[i] to `convert(elements[selection[i]])`.
template <typename Element, typename T, typename Convert>
void Gather(const Element* elements, Selection selection, T* out,
            const Convert& convert) {
  if (const size_t* list = selection.list) {
    for (size_t i = 0; i < selection.size; ++i) {
      out[i] = convert(elements[list[i]]);
    }
  } else {
    elements += selection.start;
    for (size_t i = 0; i < selection.size; ++i) out[i] = convert(elements[i]);
  }
}

template <typename String>
void ViewStringsOf(const void* strings, Selection selection,
                   std::string_view* out) {
  Gather(static_cast<const String*>(strings), selection, out,
         [](const String& text) -> std::string_view {
           PrefetchNextChunk(&text);
           return {text.data(), text.size()};
         });
}

struct Fingerprint;
class Text;

// A view of elements. Whoever passes it says how many there are.
struct Column {
  ColumnType type;
  const void* data;
  const bool* missing = nullptr;  // If given, one for each element.
  // Lets strings stay in whichever class their owner keeps them.
  decltype(&ViewStringsOf<std::string_view>) view_strings =
      &ViewStringsOf<std::string_view>;
  // If given, a quicker way to the fingerprints. It may return false instead,
  // and does if any is a hash.
  bool (*try_fingerprints)(const void*, Selection, Fingerprint*) = nullptr;
  const Text* text = nullptr;  // Set if they are in one of text.h's layouts.
};

// Gives the selected numbers as T, which is float, double or int64_t: in place
// if they are a run of that type, else converted into `scratch`.
template <typename T>
const T* ToWorkingForm(Column column, Selection selection, T* scratch);

// The same for strings.
inline const std::string_view* ToWorkingForm(Column column, Selection selection,
                                             std::string_view* scratch) {
  column.view_strings(column.data, selection, scratch);
  return scratch;
}

// Stores `value` as element `index` of `out`, whose elements have `type`.
template <typename T>
void FromWorkingForm(T value, ColumnType type, void* out, size_t index = 0);

// The word of the double that equals an integer.
int64_t WordAsDouble(int64_t integer);

// Stores what stands for no value: NaN, or 0 for integers.
void StoreNothing(ColumnType type, void* out, size_t index);

// Says of each selected element whether it is missing or NaN.
void FindNulls(Column column, Selection selection, bool* nulls);

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_COLUMN_H_
