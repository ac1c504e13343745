#ifndef TFCO_CC_CORE_AGGREGATE_NUMERIC_TYPE_H_
#define TFCO_CC_CORE_AGGREGATE_NUMERIC_TYPE_H_

#include "cc/core/aggregate/column.h"

namespace tfco {

// Calls `visit` with a value of the numeric type that `type` names.
template <typename Visit>
void WithNumericType(ColumnType type, const Visit& visit) {
  switch (type) {
    case ColumnType::kBool:
      return visit(bool{});
    case ColumnType::kInt8:
      return visit(int8_t{});
    case ColumnType::kInt16:
      return visit(int16_t{});
    case ColumnType::kInt32:
      return visit(int32_t{});
    case ColumnType::kInt64:
      return visit(int64_t{});
    case ColumnType::kUint8:
      return visit(uint8_t{});
    case ColumnType::kUint16:
      return visit(uint16_t{});
    case ColumnType::kUint32:
      return visit(uint32_t{});
    case ColumnType::kUint64:
      return visit(uint64_t{});
    case ColumnType::kFloat:
      return visit(float{});
    case ColumnType::kDouble:
      return visit(double{});
    case ColumnType::kString:
      return;
  }
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_NUMERIC_TYPE_H_
