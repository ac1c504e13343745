// Calls to the functions that a dataset was given.
//
// TensorFlow hands every call to a thread pool, which costs a thousand times
// what a small function does. We run a function in the first of these ways
// that is sound for the ops in it and in all that it calls:
//
//   1. On the register machine.
//   2. In TensorFlow's executor, on the calling thread.
//   3. In that executor on the pool: for Python, which has per-thread state,
//      for inner datasets, which may count on running in parallel, and for
//      other devices.

#ifndef TFCO_CC_KERNELS_REDUCER_USER_FUNCTION_H_
#define TFCO_CC_KERNELS_REDUCER_USER_FUNCTION_H_

#include <memory>
#include <string>

#include "cc/kernels/reducer/machine.h"
#include "tensorflow/core/data/captured_function.h"

namespace tfco {

using tf::data::IteratorContext;

struct FunctionSignature {
  // `role` is what messages call the function.
  absl::Status Read(std::string role, const tf::NameAttrList& call,
                    const tf::FunctionLibraryDefinition& library);

  std::string role;
  tf::DataTypeVector argument_types;  // With the captured tensors last.
  Shapes argument_shapes;             // Unknown where the graph does not say.
  tf::DataTypeVector result_types;
};

// A function made ready for one iterator. Not thread-safe.
class UserFunction {
 public:
  // `function` must outlive this object.
  absl::Status Instantiate(IteratorContext* context, std::string role,
                           tf::data::CapturedFunction* function);
  // The same for the register machine alone. Call the function only if it then
  // has a program.
  absl::Status Compile(IteratorContext* context, std::string role,
                       const Closure& closure);

  const Program* program() const {
    return machine_ ? &machine_->program() : nullptr;
  }

  // An argument that is not read needs only its dtype.
  bool Reads(size_t argument) const;

  // No kernel writes over an argument.
  absl::Status Call(IteratorContext* context, Span<const Value> arguments,
                    Values* results);
  // Replaces the state by the results for (state, row), unless it fails.
  absl::Status Update(IteratorContext* context, Values* state,
                      Span<const Value> row);
  // Replaces the arguments by the results. Kernels may write over them, as in
  // TensorFlow's map. Needs a program.
  absl::Status Consume(IteratorContext* context, Values* values);

 private:
  absl::Status Run(IteratorContext* context, Span<const Value> state,
                   Span<const Value> row, Values* results);
  absl::Status CheckTypes(Span<const Value> state, Span<const Value> row) const;
  absl::Status TypeError(Span<const Value> state, Span<const Value> row) const;
  IteratorContext* ContextForExecutor(IteratorContext* context);

  FunctionSignature signature_;
  tf::DataTypeVector captured_types_;
  bool needs_pool_ = false;
  std::unique_ptr<Machine> machine_;
  Values results_;  // Kept for its capacity.
  // Without a machine:
  std::unique_ptr<tf::data::InstantiatedCapturedFunction> function_;
  std::unique_ptr<IteratorContext> inline_context_;
};

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_REDUCER_USER_FUNCTION_H_
