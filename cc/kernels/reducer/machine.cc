#include "cc/kernels/reducer/machine.h"

#include <algorithm>

#include "tensorflow/core/common_runtime/executor.h"
#include "tensorflow/core/framework/device.h"

namespace tfco {
namespace {

// Whether a kernel could write its result over the value.
bool IsReusable(const Value& value, Operand operand) {
  return operand.is_last_use && value.holder == Holder::kNobody &&
         (!value.tensor || value.tensor->RefCountIsOne());
}

}  // namespace

std::unique_ptr<Machine> Machine::Create(tf::FunctionLibraryRuntime* runtime,
                                         const Closure& closure) {
  std::shared_ptr<const Program> compiled = Compile(runtime, closure);
  if (compiled == nullptr) return nullptr;
  std::unique_ptr<Machine> machine(new Machine(std::move(compiled), runtime));
  const Program& program = machine->program();
  for (const Step& step : program.steps) {
    tf::OpKernel* kernel = nullptr;
    const bool has_kernel = step.kind <= Step::kKernel;
    if (has_kernel &&
        !tf::CreateNonCachedKernel(runtime->device(), runtime, step.node,
                                   runtime->graph_def_version(), &kernel)
             .ok()) {
      return nullptr;
    }
    machine->kernels_.emplace_back(kernel);
    if (has_kernel && kernel->AsAsync() != nullptr) return nullptr;
    machine->output_attributes_.resize(std::max<size_t>(
        machine->output_attributes_.size(), step.output_count));
  }
  machine->params_.output_attr_array = machine->output_attributes_.data();

  const auto keep = [&](Register index, const tf::Tensor& tensor) {
    if (index == Program::kUnused) return;
    machine->registers_[index] = Value(tensor);
    machine->registers_[index].holder = Holder::kCaller;
  };
  for (const auto& [index, tensor] : program.constants) keep(index, tensor);
  for (size_t i = 0; i < program.captures.size(); ++i) {
    keep(program.captures[i], closure.captured[i]);
  }
  return machine;
}

Machine::Machine(std::shared_ptr<const Program> program,
                 tf::FunctionLibraryRuntime* runtime)
    : program_(std::move(program)),
      registers_(program_->register_count),
      is_dead_(program_->register_count),
      device_(MakeRowDevice(runtime->device())),
      step_container_(tf::FunctionLibraryRuntime::Options().step_id,
                      [device = runtime->device()](const std::string& name) {
                        device->resource_manager()->Cleanup(name).IgnoreError();
                      }) {
  params_.device = device_.get();
  params_.function_library = runtime;
  params_.resource_manager = device_->resource_manager();
  params_.step_container = &step_container_;
  params_.step_id = step_container_.StepId();
  params_.frame_iter = {0, 0};
}

void Machine::Lend(size_t first, Span<const Value> arguments, Holder holder) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Register index = program_->arguments[first + i];
    if (index != Program::kUnused) {
      Share(arguments[i], holder, &registers_[index]);
    }
  }
}

void Machine::Give(Span<Value> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Register index = program_->arguments[i];
    if (index != Program::kUnused) registers_[index] = std::move(arguments[i]);
    arguments[i].tensor.reset();
  }
}

absl::Status Machine::Run(tf::data::IteratorContext* context, Values* results) {
  params_.cancellation_manager = context->cancellation_manager();
  params_.runner = context->runner();
  absl::Status status = RunSteps();
  if (status.ok()) status = TakeResults(results);
  if (!status.ok()) {
    std::for_each(undo_log_.rbegin(), undo_log_.rend(),
                  [](const auto& undo) { undo(); });
    for (const Step& step : program_->steps) {
      for (const Register index : step.releases) {
        registers_[index].tensor.reset();
      }
    }
  }
  for (const Register index : program_->final_releases) {
    registers_[index].tensor.reset();
  }
  undo_log_.clear();
  held_.clear();
  return status;
}

absl::Status Machine::RunSteps() {
  for (const Step& step : program_->steps) {
    if (step.guards.empty() || !PassOnDeadness(step)) {
      switch (step.kind) {
        case Step::kScalarOp:
          if (!TryScalarOp(step)) TF_RETURN_IF_ERROR(RunOnTensors(step));
          break;
        case Step::kSum:
          if (!TrySum(step)) TF_RETURN_IF_ERROR(RunOnTensors(step));
          break;
        case Step::kKernel:
          TF_RETURN_IF_ERROR(RunOnTensors(step));
          break;
        case Step::kCopy:
          for (int i = 0; i < step.output_count; ++i) {
            Copy(step, step.operands[i], step.first_output + i);
          }
          break;
        case Step::kSwitch:
          TF_RETURN_IF_ERROR(Switch(step));
          break;
        case Step::kMerge:
          Merge(step);
          break;
      }
    }
    for (const Register index : step.releases) registers_[index].tensor.reset();
  }
  return absl::OkStatus();
}

absl::Status Machine::TakeResults(Values* results) {
  results->resize(program_->results.size());
  Value* result = results->data();
  for (const Operand& operand : program_->results) {
    if (is_dead_[operand.index]) {
      return InvalidArgument("a result comes from a branch that was not taken");
    }
    Value& value = registers_[operand.index];
    if (operand.is_last_use) {
      *result++ = std::move(value);
    } else {
      Share(value, Holder::kCaller, result++);
    }
  }
  return absl::OkStatus();
}

// Returns whether the step is dead.
bool Machine::PassOnDeadness(const Step& step) {
  bool is_dead = false;
  for (const Register guard : step.guards) is_dead |= is_dead_[guard];
  uint8_t* const outputs = &is_dead_[step.first_output];
  // Most steps have one output, and a call of memset would cost more than they.
  outputs[0] = outputs[step.output_count] = is_dead;
  if (step.output_count > 1) std::fill_n(outputs, step.output_count, is_dead);
  return is_dead;
}

bool Machine::TryScalarOp(const Step& step) {
  const size_t count = step.operands.size();
  const Value& a = registers_[step.operands[0].index];
  const Value& b = registers_[step.operands[count / 2].index];
  const Value& c = registers_[step.operands[count - 1].index];
  Scalar result;
  if (!(a.is_scalar && b.is_scalar && c.is_scalar &&
        step.scalar_op(a.scalar, b.scalar, c.scalar, &result))) {
    return false;
  }
  SetScalar(step, result);
  return true;
}

// AddN swaps the first term that it may reuse to the front, and adds up to nine
// from left to right. It groups longer sums.
bool Machine::TrySum(const Step& step) {
  constexpr size_t kMaxTerms = 9;
  const size_t count = step.operands.size();
  if (count > kMaxTerms) return false;
  Scalar terms[kMaxTerms];
  size_t reused = 0;
  for (size_t i = count; i-- > 0;) {
    const Value& term = registers_[step.operands[i].index];
    if (!term.is_scalar) return false;
    terms[i] = term.scalar;
    if (IsReusable(term, step.operands[i])) reused = i;
  }
  std::swap(terms[0], terms[reused]);
  for (size_t i = 1; i < count; ++i) {
    if (!step.scalar_op(terms[0], terms[i], {}, &terms[0])) return false;
  }
  SetScalar(step, terms[0]);
  return true;
}

void Machine::SetScalar(const Step& step, Scalar scalar) {
  registers_[step.first_output].SetScalar(step.node->output_types[0], scalar);
}

Span<Value* const> Machine::OperandsOf(const Step& step) {
  operands_.clear();
  for (const Operand& operand : step.operands) {
    operands_.push_back(&registers_[operand.index]);
  }
  return operands_;
}

absl::Status Machine::RunOnTensors(const Step& step) {
  return TryShortcut(step) || TryAppender(step) ? absl::OkStatus()
                                                : RunKernel(step);
}

bool Machine::TryShortcut(const Step& step) {
  return step.shortcut != nullptr &&
         step.shortcut({OperandsOf(step), step.node->output_types,
                        step.scalar_op, &held_},
                       &registers_[step.first_output]);
}

bool Machine::TryAppender(const Step& step) {
  if (step.appender == nullptr ||
      registers_[step.operands[0].index].holder != Holder::kState) {
    return false;
  }
  std::optional<Value> result = step.appender(
      {OperandsOf(step), step.operands[0].is_last_use, &undo_log_});
  if (result) registers_[step.first_output] = *std::move(result);
  return result.has_value();
}

absl::Status Machine::RunKernel(const Step& step) {
  for (const Operand& operand : step.operands) {
    tf::Tensor& tensor = registers_[operand.index].AsInput(&held_);
    inputs_.push_back(operand.is_last_use ? std::move(tensor) : tensor);
  }
  input_pointers_.clear();
  for (tf::Tensor& input : inputs_) input_pointers_.emplace_back(&input);
  params_.op_kernel = kernels_[&step - program_->steps.data()].get();
  params_.inputs = input_pointers_;
  tf::OpKernelContext context(&params_, step.output_count);
  device_->Compute(params_.op_kernel, &context);
  inputs_.clear();

  const tf::NodeDef& node = step.node->node_def;
  if (!context.status().ok()) return tf::AttachDef(context.status(), node);
  for (int i = 0; i < step.output_count; ++i) {
    tf::Tensor* const output = context.mutable_output(i);
    if (output == nullptr || output->dtype() != step.node->output_types[i]) {
      return absl::InternalError(
          absl::StrCat(node.name(), " gave no output ", i, " of its type"));
    }
    registers_[step.first_output + i] = Value(std::move(*output));
  }
  return absl::OkStatus();
}

absl::Status Machine::Switch(const Step& step) {
  const Value& choice = registers_[step.operands[1].index];
  if (!choice.is_scalar) {
    return InvalidArgument(step.node->node_def.name(),
                           " needs a scalar to choose a branch, got shape ",
                           choice.tensor->shape().DebugString());
  }
  // A bool, or the int32 of a Case, which takes its last branch by default.
  const int taken =
      std::min<uint64_t>(choice.scalar.bits, step.output_count - 1);
  for (int i = 0; i < step.output_count; ++i) {
    is_dead_[step.first_output + i] = i != taken;
  }
  Copy(step, step.operands[0], step.first_output + taken);
  return absl::OkStatus();
}

void Machine::Merge(const Step& step) {
  const auto alive = std::find_if(
      step.operands.begin(), step.operands.end(),
      [this](Operand operand) { return !is_dead_[operand.index]; });
  const bool is_dead = alive == step.operands.end();
  is_dead_[step.first_output] = is_dead_[step.first_output + 1] = is_dead;
  if (!is_dead) Copy(step, *alive, step.first_output);
}

void Machine::Copy(const Step& step, Operand operand, Register output) {
  Value& value = registers_[operand.index];
  if (operand.is_last_use) {
    registers_[output] = std::move(value);
  } else if (step.feeds_sum && value.holder == Holder::kNobody) {
    value.AsTensor();  // Its reference count tells when one copy is left.
    registers_[output] = value;
  } else {
    Share(value, value.holder, &registers_[output]);
  }
}

}  // namespace tfco
