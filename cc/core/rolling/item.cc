#include "cc/core/rolling/item.h"

#include <cmath>
#include <limits>
#include <optional>
#include <type_traits>

#include "cc/core/aggregate/numeric_type.h"

namespace tfco {
namespace {

template <typename Number>
Item ToItem(Number number) {
  if constexpr (std::is_floating_point_v<Number>) {
    return static_cast<double>(number);
  } else if constexpr (std::is_same_v<Number, uint64_t>) {
    if (number >> 63) return number;
  }
  return static_cast<int64_t>(number);
}

// Not set for a fraction, or for a float that no integer type holds.
template <typename Number>
std::optional<__int128_t> AsInteger(Number number) {
  if constexpr (std::is_floating_point_v<Number>) {
    if (!(std::abs(number) < 0x1p64) || number != std::floor(number)) return {};
  }
  return static_cast<__int128_t>(number);
}

template <typename To, typename From>
bool Convert(From from, To* to) {
  const std::optional<__int128_t> integer = AsInteger(from);
  if constexpr (std::is_floating_point_v<To>) {
    *to = static_cast<To>(from);
    return std::is_floating_point_v<From> || AsInteger(*to) == integer;
  } else {
    *to = static_cast<To>(integer.value_or(0));
    return AsInteger(*to) == integer;
  }
}

template <typename Held>
bool ReadAs(ByteReader* reader, Item* item) {
  if constexpr (std::is_arithmetic_v<Held>) {
    return reader->Read(&item->emplace<Held>());
  } else {
    const auto text = std::make_shared<std::string>();
    *item = text;
    return reader->ReadArray(text.get());
  }
}

}  // namespace

void ReadItems(const Column& column, Selection selection, Item* items) {
  WithNumericType(column.type, [&](auto zero) {
    using Number = decltype(zero);
    Gather(static_cast<const Number*>(column.data), selection, items,
           ToItem<Number>);
  });
  for (size_t i = 0; column.type == ColumnType::kString && i < selection.size;
       ++i) {
    if (column.missing && column.missing[selection[i]]) continue;
    std::string_view text;
    ToWorkingForm(column, Selection::Run(selection[i], 1), &text);
    items[i] = std::make_shared<std::string>(text);
  }
}

Status StoreNumber(const Item& item, ColumnType type, void* out, size_t index) {
  return std::visit(
      [&](const auto& held) {
        if constexpr (std::is_arithmetic_v<std::decay_t<decltype(held)>>) {
          bool fits = false;
          WithNumericType(type, [&](auto zero) {
            fits = Convert(held, static_cast<decltype(zero)*>(out) + index);
          });
          return fits ? Status()
                      : Status::Invalid(Name(type), " cannot hold ", held);
        } else {
          return Status::Invalid(Name(type), " cannot hold '", *held, "'");
        }
      },
      item);
}

void WriteItem(const Item& item, ByteWriter* writer) {
  writer->Write<uint8_t>(item.index());
  std::visit(
      [&](const auto& held) {
        if constexpr (std::is_arithmetic_v<std::decay_t<decltype(held)>>) {
          writer->Write(held);
        } else {
          writer->WriteArray(*held);
        }
      },
      item);
}

bool ReadItem(ByteReader* reader, Item* item) {
  constexpr decltype(&ReadAs<double>) kReaders[] = {
      ReadAs<int64_t>, ReadAs<uint64_t>, ReadAs<double>, ReadAs<SharedString>};
  uint8_t index;
  return reader->Read(&index) && index < std::size(kReaders) &&
         kReaders[index](reader, item);
}

}  // namespace tfco
