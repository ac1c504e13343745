// Ops that extend a group's state without copying it, so that collecting a
// group's values takes linear time: ConcatV2, StringJoin, Add of strings, and
// the writes of a TensorArray.

#ifndef TFCO_CC_KERNELS_REDUCER_APPENDERS_H_
#define TFCO_CC_KERNELS_REDUCER_APPENDERS_H_

#include <functional>
#include <optional>
#include <vector>

#include "cc/kernels/reducer/value.h"

namespace tfco {

struct Append {
  Span<Value* const> operands;  // The first is part of the state.
  bool is_last_use;             // Of the first operand.
  // An appender that changes the state adds here how to change it back, for
  // when a later step fails.
  std::vector<std::function<void()>>* undo_log;
};

// Gives the op's result, or nothing if TensorFlow's kernel has to run instead,
// as for any operands that it would refuse.
using Appender = std::function<std::optional<Value>(const Append&)>;

// Null for other ops.
Appender FindAppender(const tf::NodeDef& node);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_REDUCER_APPENDERS_H_
