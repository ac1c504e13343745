// An element that has left its column: part of a stored key, or of a list.

#ifndef TFCO_CC_CORE_ROLLING_ITEM_H_
#define TFCO_CC_CORE_ROLLING_ITEM_H_

#include <cstdint>
#include <memory>
#include <string>
#include <variant>

#include "cc/core/aggregate/column.h"
#include "cc/core/bytes.h"
#include "cc/core/status.h"

namespace tfco {

// Copying an item never allocates. That also avoids a fault of libstdc++ 12,
// where it is undefined for the copy of a variant with a string to throw.
using SharedString = std::shared_ptr<const std::string>;

// Only an integer past int64 is a uint64_t, so equal integers are equal items
// whatever the types of their columns. The index is stored.
using Item = std::variant<int64_t, uint64_t, double, SharedString>;

// Gives the selected elements. Those that are marked as missing mean nothing.
void ReadItems(const Column& column, Selection selection, Item* items);

// Stores the item as element `index` of `out`, whose elements are numbers of
// `type`. Fails if that would change it, other than by rounding a float.
Status StoreNumber(const Item& item, ColumnType type, void* out, size_t index);

// A byte with the index, then the number or the array of characters.
void WriteItem(const Item& item, ByteWriter* writer);
[[nodiscard]] bool ReadItem(ByteReader* reader, Item* item);

}  // namespace tfco

#endif  // TFCO_CC_CORE_ROLLING_ITEM_H_
