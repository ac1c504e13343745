// Ops on a few numbers, done without TensorFlow's kernel, whose call costs far
// more than their work: arithmetic on short tensors, stacking, indexing and top
// k of a vector, the size of a TensorArray, and parsing one Example.

#ifndef TFCO_CC_KERNELS_REDUCER_SHORTCUTS_H_
#define TFCO_CC_KERNELS_REDUCER_SHORTCUTS_H_

#include "cc/kernels/reducer/value.h"

namespace tfco {

struct ShortcutCall {
  Span<Value* const> operands;
  tf::DataTypeSlice output_types;
  ScalarOp scalar_op;  // The op on single numbers, or null.
  Tensors* held;       // For `Value::AsInput`.
};

// Sets the outputs, which share buffers just as the kernel's would. Returns
// false if the kernel has to run instead, as for any operands that it would
// refuse. Throws std::bad_alloc.
using Shortcut = bool (*)(const ShortcutCall&, Value* outputs);

// Null for other ops.
Shortcut FindShortcut(const tf::NodeDef& node);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_REDUCER_SHORTCUTS_H_
