// What the writers and readers of a stored group share.

#ifndef TFCO_CC_CORE_AGGREGATE_LAYOUT_H_
#define TFCO_CC_CORE_AGGREGATE_LAYOUT_H_

#include "cc/core/aggregate/column.h"
#include "cc/core/status.h"

namespace tfco {

// How a group's key and statistics are laid out in bytes. Only the latest is
// written. A change needs a new one, and a new version of both envelopes.
// Only a cell's sketch has a version of its own.
enum class Layout {
  kFirst,  // In version 1 of checkpoints.
  kLatest,
};

// A column's type may change in the middle of a stream, as when the integers of
// a file turn into floats at the first null. The groups are then written as if
// the column had always had its new type, and read back under that type.
enum class Conversion {
  kNone,               // Both types have the same stored form.
  kIntegersToDoubles,  // They must convert exactly, and must not be uint64.
  kFloatsToDoubles,
  kNullsToOtherKind,  // From strings to numbers or back. All must be nulls.
};

inline Conversion ConversionBetween(ColumnType from, ColumnType to) {
  if ((from == ColumnType::kString) != (to == ColumnType::kString)) {
    return Conversion::kNullsToOtherKind;
  }
  if (to != ColumnType::kDouble || from == to) return Conversion::kNone;
  return IsInteger(from) ? Conversion::kIntegersToDoubles
                         : Conversion::kFloatsToDoubles;
}

// For the columns of one statistic. Weights are always held as doubles.
struct Conversions {
  Conversion values;
  Conversion order;
};

inline Status GroupCutShort() {
  return Status::Invalid("a group is cut short");
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_LAYOUT_H_
