#include "cc/kernels/reducer/user_function.h"

#include <algorithm>
#include <functional>

#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op_def_util.h"
#include "tensorflow/core/framework/resource_handle.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/util/device_name_utils.h"

namespace tfco {
namespace {

bool IsElsewhere(const std::string& requested, const tf::DeviceBase& device) {
  tf::DeviceNameUtils::ParsedName name;
  return !tf::DeviceNameUtils::ParseFullName(requested, &name) ||
         !tf::DeviceNameUtils::AreCompatibleDevNames(name,
                                                     device.parsed_name());
}

// Nothing in their definitions tells these from other ops.
bool CallsPython(const tf::OpDef& op) {
  return op.name() == "PyFunc" || op.name() == "PyFuncStateless" ||
         op.name() == "EagerPyFunc";
}

// Whether the op makes a dataset or may run one. An op that runs one is
// stateful, and either takes it as a variant, as MakeIterator does, or declares
// its elements, as IteratorGetNext does.
bool UsesDataset(const tf::OpDef& op) {
  if (tf::data::DatasetOpKernel::IsDatasetOp(op)) return true;
  const bool takes_variant = std::any_of(
      op.input_arg().begin(), op.input_arg().end(),
      [](const auto& input) { return input.type() == tf::DT_VARIANT; });
  const bool declares_elements =
      tf::FindAttr("output_types", op) && tf::FindAttr("output_shapes", op);
  return op.is_stateful() && (takes_variant || declares_elements);
}

// The functions that the node calls are judged apart. A node that we cannot
// judge runs as it would in TensorFlow's own datasets.
bool NeedsPool(tf::NodeDef node, const tf::FunctionLibraryDefinition& library,
               const tf::DeviceBase& device) {
  if (IsElsewhere(node.device(), device)) return true;
  if (library.Contains(node.op())) return false;
  const tf::OpDef* op;
  if (!library.LookUpOpDef(node.op(), &op).ok()) return true;
  tf::AddDefaultsToNodeDef(*op, &node);
  return CallsPython(*op) || UsesDataset(*op) ||
         !tf::KernelDefAvailable(tf::DeviceType(tf::DEVICE_CPU), node);
}

bool NeedsPool(const Closure& closure, const tf::DeviceBase& device) {
  const auto needs_pool = [&](const tf::FunctionDef& body) {
    return std::any_of(body.node_def().begin(), body.node_def().end(),
                       [&](const tf::NodeDef& node) {
                         return NeedsPool(node, closure.library, device);
                       });
  };
  const auto callees = closure.library.ReachableDefinitions(closure.function());
  for (const std::string& name : callees.ListFunctionNames()) {
    if (needs_pool(*callees.Find(name))) return true;
  }
  return needs_pool(closure.function());
}

bool CapturesOnlyLocalResources(const Closure& closure,
                                const tf::DeviceBase& device) {
  return std::all_of(
      closure.captured.begin(), closure.captured.end(),
      [&](const tf::Tensor& tensor) {
        return tensor.dtype() != tf::DT_RESOURCE ||
               (tensor.dims() == 0 &&
                !IsElsewhere(Elements<tf::ResourceHandle>(tensor)[0].device(),
                             device));
      });
}

template <typename Arguments>
absl::Status AppendTypes(const Arguments& arguments,
                         const tf::NameAttrList& call,
                         tf::DataTypeVector* types) {
  for (const tf::OpDef::ArgDef& argument : arguments) {
    bool is_list;
    tf::DataTypeVector more;
    TF_RETURN_IF_ERROR(
        tf::ArgNumType(tf::AttrSlice(&call.attr()), argument, &is_list, &more));
    types->insert(types->end(), more.begin(), more.end());
  }
  return absl::OkStatus();
}

// The shape that argument `index` was traced with.
tf::PartialTensorShape TracedShape(const tf::FunctionDef& function, int index) {
  const auto argument = function.arg_attr().find(index);
  Shapes shapes;
  if (argument == function.arg_attr().end() ||
      !tf::GetNodeAttr(tf::AttrSlice(&argument->second.attr()),
                       "_output_shapes", &shapes)
           .ok() ||
      shapes.size() != 1) {
    return {};
  }
  return shapes[0];
}

// Runs `closure` on the thread that schedules it. A loop can nest such calls
// without bound, so deep ones continue on a fresh stack.
void RunInline(std::function<void()> closure) {
  constexpr int kMaxDepth = 128;
  thread_local int depth = 0;
  if (depth == kMaxDepth) {
    return tf::Env::Default()->SchedClosure([closure = std::move(closure)] {
      const tsl::port::ScopedFlushDenormal as_on_the_pool;
      closure();
    });
  }
  ++depth;
  closure();
  --depth;
}

}  // namespace

absl::Status FunctionSignature::Read(
    std::string role_name, const tf::NameAttrList& call,
    const tf::FunctionLibraryDefinition& library) {
  role = std::move(role_name);
  const tf::FunctionDef* function = library.Find(call.name());
  if (function == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat(role, " names the unknown function ", call.name()));
  }
  const tf::OpDef& signature = function->signature();
  TF_RETURN_IF_ERROR(AppendTypes(signature.input_arg(), call, &argument_types));
  for (size_t i = 0; i < argument_types.size(); ++i) {
    argument_shapes.push_back(TracedShape(*function, i));
  }
  return AppendTypes(signature.output_arg(), call, &result_types);
}

absl::Status UserFunction::Instantiate(IteratorContext* context,
                                       std::string role,
                                       tf::data::CapturedFunction* function) {
  TF_RETURN_IF_ERROR(Compile(
      context, std::move(role),
      {function->func(), *function->lib_def(), function->captured_inputs()}));
  return machine_ ? absl::OkStatus()
                  : function->Instantiate(context, &function_);
}

absl::Status UserFunction::Compile(IteratorContext* context, std::string role,
                                   const Closure& closure) {
  TF_RETURN_IF_ERROR(
      signature_.Read(std::move(role), closure.call, closure.library));
  for (const tf::Tensor& tensor : closure.captured) {
    captured_types_.push_back(tensor.dtype());
  }
  const tf::DataTypeVector& types = signature_.argument_types;
  if (captured_types_.size() > types.size() ||
      !std::equal(captured_types_.rbegin(), captured_types_.rend(),
                  types.rbegin())) {
    return TypeError({}, {});
  }
  const tf::DeviceBase& device = *context->flr()->device();
  needs_pool_ = NeedsPool(closure, device);
  const tf::OpDef& declared = closure.function().signature();
  const bool has_lists =
      int(types.size()) != declared.input_arg_size() ||
      int(signature_.result_types.size()) != declared.output_arg_size();
  if (!needs_pool_ && !has_lists &&
      CapturesOnlyLocalResources(closure, device)) {
    machine_ = Machine::Create(context->flr(), closure);
  }
  return absl::OkStatus();
}

bool UserFunction::Reads(size_t argument) const {
  return machine_ == nullptr || argument >= program()->arguments.size() ||
         program()->arguments[argument] != Program::kUnused;
}

absl::Status UserFunction::Call(IteratorContext* context,
                                Span<const Value> arguments, Values* results) {
  if (!machine_ || program()->returned_arguments.empty()) {
    return Run(context, {}, arguments, results);
  }
  TF_RETURN_IF_ERROR(CheckTypes({}, arguments));
  const std::vector<int>& indices = program()->returned_arguments;
  results->resize(indices.size());
  for (size_t i = 0; i < indices.size(); ++i) {
    Share(arguments[indices[i]], Holder::kCaller, &(*results)[i]);
  }
  return absl::OkStatus();
}

absl::Status UserFunction::Update(IteratorContext* context, Values* state,
                                  Span<const Value> row) {
  const absl::Status status = Run(context, *state, row, &results_);
  if (status.ok()) state->swap(results_);
  for (Value& old : results_) old.tensor.reset();
  return status;
}

absl::Status UserFunction::Consume(IteratorContext* context, Values* values) {
  TF_RETURN_IF_ERROR(CheckTypes({}, *values));
  machine_->Give(*values);
  return machine_->Run(context, values);
}

absl::Status UserFunction::Run(IteratorContext* context,
                               Span<const Value> state, Span<const Value> row,
                               Values* results) {
  TF_RETURN_IF_ERROR(CheckTypes(state, row));
  if (machine_) {
    machine_->Lend(0, state, Holder::kState);
    machine_->Lend(state.size(), row, Holder::kCaller);
    return machine_->Run(context, results);
  }
  Tensors arguments, returned;
  arguments.reserve(state.size() + row.size());
  AppendTensors(state, &arguments);
  AppendTensors(row, &arguments);
  TF_RETURN_IF_ERROR(function_->RunWithBorrowedArgs(ContextForExecutor(context),
                                                    arguments, &returned));
  *results = ToValues(std::move(returned));
  return absl::OkStatus();
}

absl::Status UserFunction::CheckTypes(Span<const Value> state,
                                      Span<const Value> row) const {
  const tf::DataTypeVector& types = signature_.argument_types;
  const auto has_type = [](const Value& value, tf::DataType type) {
    return value.dtype == type;
  };
  const bool fits =
      state.size() + row.size() + captured_types_.size() == types.size() &&
      std::equal(state.begin(), state.end(), types.begin(), has_type) &&
      std::equal(row.begin(), row.end(), types.begin() + state.size(),
                 has_type);
  return fits ? absl::OkStatus() : TypeError(state, row);
}

absl::Status UserFunction::TypeError(Span<const Value> state,
                                     Span<const Value> row) const {
  tf::DataTypeVector given;
  for (const Span<const Value> values : {state, row}) {
    for (const Value& value : values) given.push_back(value.dtype);
  }
  given.insert(given.end(), captured_types_.begin(), captured_types_.end());
  return InvalidArgument(signature_.role, " takes (",
                         TypeNames(signature_.argument_types),
                         "), but was given (", TypeNames(given), ")");
}

// A context is slow to copy, so the copy is kept for as long as it agrees with
// the caller's in all that a call uses.
IteratorContext* UserFunction::ContextForExecutor(IteratorContext* context) {
  if (needs_pool_) return context;
  if (!inline_context_ ||
      inline_context_->cancellation_manager() !=
          context->cancellation_manager() ||
      inline_context_->collective_executor() !=
          context->collective_executor()) {
    IteratorContext::Params params(context);
    params.runner = RunInline;
    inline_context_ = std::make_unique<IteratorContext>(std::move(params));
  }
  return inline_context_.get();
}

}  // namespace tfco
