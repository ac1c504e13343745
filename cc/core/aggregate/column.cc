#include "cc/core/aggregate/column.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "cc/core/aggregate/numeric_type.h"
#include "cc/core/bytes.h"
#include "cc/core/plain_zero.h"

namespace tfco {
namespace {

// Maps a double's bits to an integer of the same order, and back.
int64_t FlipNegative(int64_t bits) {
  return bits < 0 ? bits ^ std::numeric_limits<int64_t>::max() : bits;
}

template <typename From>
int64_t ToWord(From value) {
  if constexpr (std::is_floating_point_v<From>) {
    return FlipNegative(BitCast<int64_t, double>(WithPlainZero(value)));
  } else if constexpr (std::is_same_v<From, uint64_t>) {
    return value ^ uint64_t{1} << 63;
  } else {
    return value;
  }
}

template <typename To>
To FromWord(int64_t word) {
  if constexpr (std::is_floating_point_v<To>) {
    return static_cast<To>(BitCast<double>(FlipNegative(word)));
  } else if constexpr (std::is_same_v<To, uint64_t>) {
    return word ^ uint64_t{1} << 63;
  } else {
    return static_cast<To>(word);
  }
}

}  // namespace

std::string_view Name(ColumnType type) {
  constexpr std::string_view kNames[] = {"bool",   "int8",  "int16",  "int32",
                                         "int64",  "uint8", "uint16", "uint32",
                                         "uint64", "float", "double", "string"};
  return kNames[static_cast<size_t>(type)];
}

template <typename T>
const T* ToWorkingForm(Column column, Selection selection, T* scratch) {
  const T* result = scratch;
  WithNumericType(column.type, [&](auto zero) {
    using Element = decltype(zero);
    const auto* elements = static_cast<const Element*>(column.data);
    if constexpr (std::is_same_v<Element, T>) {
      if (selection.list == nullptr) {
        result = elements + selection.start;
        return;
      }
    }
    Gather(elements, selection, scratch, [](Element element) -> T {
      if constexpr (std::is_integral_v<T>) return ToWord(element);
      return static_cast<T>(element);
    });
  });
  return result;
}

template <typename T>
void FromWorkingForm(T value, ColumnType type, void* out, size_t index) {
  WithNumericType(type, [&](auto zero) {
    using Element = decltype(zero);
    if constexpr (std::is_integral_v<T>) {
      static_cast<Element*>(out)[index] = FromWord<Element>(value);
    } else {
      static_cast<Element*>(out)[index] = static_cast<Element>(value);
    }
  });
}

int64_t WordAsDouble(int64_t integer) {
  return ToWord(static_cast<double>(integer));
}

void StoreNothing(ColumnType type, void* out, size_t index) {
  WithNumericType(type, [&](auto zero) {
    using Element = decltype(zero);
    static_cast<Element*>(out)[index] =
        std::numeric_limits<Element>::quiet_NaN();
  });
}

void FindNulls(Column column, Selection selection, bool* nulls) {
  double scratch[kChunkRows];
  const bool has_nan =
      column.type == ColumnType::kFloat || column.type == ColumnType::kDouble;
  const double* numbers =
      has_nan ? ToWorkingForm(column, selection, scratch) : nullptr;
  if (column.missing) {
    Gather(column.missing, selection, nulls,
           [](bool missing) { return missing; });
  } else {
    std::fill_n(nulls, selection.size, false);
  }
  for (size_t i = 0; has_nan && i < selection.size; ++i) {
    nulls[i] |= std::isnan(numbers[i]);
  }
}

template const int64_t* ToWorkingForm(Column, Selection, int64_t*);
template const float* ToWorkingForm(Column, Selection, float*);
template const double* ToWorkingForm(Column, Selection, double*);
template void FromWorkingForm(int64_t, ColumnType, void*, size_t);
template void FromWorkingForm(float, ColumnType, void*, size_t);
template void FromWorkingForm(double, ColumnType, void*, size_t);

}  // namespace tfco
