// A function as a list of steps on numbered registers, for machine.h to run.
//
// The steps come from the graph that TensorFlow's own datasets would run, not
// from the traced one, since Grappler regroups float arithmetic. In that graph
// calls are inlined, and If and Case are lowered to Switch and Merge nodes: the
// values of a branch that is not taken are "dead", and so is every step that
// reads one. The steps are in the order of TensorFlow's executor.
//
// AddN starts its sum with the first input that nothing else holds, so the bits
// of a result depend on when each value is released. A register therefore holds
// its value for just as long as TensorFlow's executor would. (In its first
// ninety calls or so, that executor runs kernels side by side, so its own bits
// vary if a sum shares a term with another op. We have those of later calls.)

#ifndef TFCO_CC_KERNELS_REDUCER_PROGRAM_H_
#define TFCO_CC_KERNELS_REDUCER_PROGRAM_H_

#include <memory>
#include <utility>
#include <vector>

#include "cc/kernels/reducer/appenders.h"
#include "cc/kernels/reducer/optimized_graph.h"
#include "cc/kernels/reducer/shortcuts.h"
#include "cc/kernels/reducer/value.h"

namespace tfco {

using Register = int;

struct Operand {
  Register index;
  bool is_last_use = false;  // If so, the step may take the value.
};

struct Step {
  enum Kind {
    kScalarOp,  // `scalar_op` if it can, or else as kKernel.
    kSum,       // The same for AddN, where `scalar_op` adds.
    kKernel,    // `shortcut` or `appender` if one can, or else the kernel.
    kCopy,      // Each operand to its output.
    kSwitch,    // The first operand to the output that the second one picks.
    kMerge,     // The first operand that is not dead.
  };

  Kind kind;
  ScalarOp scalar_op = nullptr;
  Shortcut shortcut = nullptr;
  Appender appender;
  std::vector<Operand> operands;
  // The outputs follow each other. One more register after them holds nothing,
  // and is dead if the step is.
  Register first_output;
  int output_count;
  std::vector<Register> guards;    // The step is dead if one of these is.
  std::vector<Register> releases;  // No later step reads these.
  // Whether an output may reach an AddN whose order of terms matters.
  bool feeds_sum = false;
  std::shared_ptr<const tf::NodeProperties> node;
};

struct Program {
  static constexpr Register kUnused = -1;

  std::vector<Step> steps;
  int register_count = 0;
  std::vector<Register> arguments;  // Without the captured tensors.
  std::vector<Register> captures;
  std::vector<std::pair<Register, tf::Tensor>> constants;
  std::vector<Operand> results;
  std::vector<Register> final_releases;  // Once the results are taken.
  // If the function only returns some of its arguments, as most keys do: which.
  std::vector<int> returned_arguments;
  bool is_stateful = false;  // Assertions aside.
  // Whether its shapes promise that a call is cheaper than waking a thread.
  bool is_small = false;
};

// Null if the function has a loop, a call that is not inlined, an op with a
// state of its own, or anything else that takes TensorFlow's executor. Recent
// programs are cached for the process, as Grappler takes milliseconds.
std::shared_ptr<const Program> Compile(tf::FunctionLibraryRuntime* runtime,
                                       const Closure& closure);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_REDUCER_PROGRAM_H_
