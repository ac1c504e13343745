// Runs a Program on the calling thread. Arithmetic on scalars stays in
// registers. What no shortcut or appender takes goes to TensorFlow's own
// kernel, so there is no static shape to rely on and every error is
// TensorFlow's.

#ifndef TFCO_CC_KERNELS_REDUCER_MACHINE_H_
#define TFCO_CC_KERNELS_REDUCER_MACHINE_H_

#include <functional>
#include <memory>
#include <vector>

#include "cc/kernels/reducer/program.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace tfco {

// Not thread-safe. After std::bad_alloc it is unfit for further use.
class Machine {
 public:
  // Null if the function does not compile, or has a kernel that waits.
  static std::unique_ptr<Machine> Create(tf::FunctionLibraryRuntime* runtime,
                                         const Closure& closure);

  const Program& program() const { return *program_; }

  // Before each run, give every argument with one of these two. The types must
  // be those that the function takes.
  void Lend(size_t first, Span<const Value> arguments, Holder holder);
  void Give(Span<Value> arguments);

  // On failure, the arguments of the state are as they were.
  absl::Status Run(tf::data::IteratorContext* context, Values* results);

 private:
  Machine(std::shared_ptr<const Program> program,
          tf::FunctionLibraryRuntime* runtime);

  absl::Status RunSteps();
  absl::Status TakeResults(Values* results);
  bool PassOnDeadness(const Step& step);
  bool TryScalarOp(const Step& step);
  bool TrySum(const Step& step);
  bool TryShortcut(const Step& step);
  bool TryAppender(const Step& step);
  Span<Value* const> OperandsOf(const Step& step);
  absl::Status RunOnTensors(const Step& step);
  absl::Status RunKernel(const Step& step);
  absl::Status Switch(const Step& step);
  void Merge(const Step& step);
  void Copy(const Step& step, Operand operand, Register output);
  void SetScalar(const Step& step, Scalar scalar);

  const std::shared_ptr<const Program> program_;
  Values registers_;  // Between runs, only constants and captures hold tensors.
  std::vector<uint8_t> is_dead_;                        // By register.
  std::vector<std::unique_ptr<tf::OpKernel>> kernels_;  // By step.
  std::vector<std::function<void()>> undo_log_;
  Tensors held_;  // Until the run ends, on behalf of the caller.

  const std::unique_ptr<tf::Device> device_;
  tf::ScopedStepContainer step_container_;
  tf::OpKernelContext::Params params_;
  std::vector<tf::AllocatorAttributes> output_attributes_;
  // Kept for their capacity.
  Tensors inputs_;
  std::vector<tf::TensorValue> input_pointers_;
  std::vector<Value*> operands_;
};

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_REDUCER_MACHINE_H_
