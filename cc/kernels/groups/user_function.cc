#include "cc/kernels/groups/user_function.h"

#include <algorithm>
#include <functional>

#include "tensorflow/core/framework/function.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op_def_util.h"
#include "tensorflow/core/graph/graph.h"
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

// As If and While do.
bool TakesFunction(const tf::OpDef& op) {
  return std::any_of(op.attr().begin(), op.attr().end(), [](const auto& attr) {
    return attr.type() == "func" || attr.type() == "list(func)";
  });
}

// What a node itself needs. The functions that it calls are judged apart. One
// that we cannot judge runs as it would in TensorFlow's own datasets.
//
// Only a node in a graph says whether it is control flow, so it is added to
// `scratch`.
Dispatch DispatchFor(tf::NodeDef definition,
                     const tf::FunctionLibraryDefinition& library,
                     const tf::DeviceBase& device, tf::Graph* scratch) {
  if (IsElsewhere(definition.device(), device)) return Dispatch::kPool;
  if (library.Contains(definition.op())) return Dispatch::kStraightLine;
  const tf::OpDef* op;
  if (!library.LookUpOpDef(definition.op(), &op).ok()) return Dispatch::kPool;
  tf::AddDefaultsToNodeDef(*op, &definition);
  if (CallsPython(*op) || UsesDataset(*op) ||
      !tf::KernelDefAvailable(tf::DeviceType(tf::DEVICE_CPU), definition)) {
    return Dispatch::kPool;
  }
  const auto added = scratch->AddNode(std::move(definition));
  if (!added.ok()) return Dispatch::kPool;
  const tf::Node& node = **added;
  if (node.IsPartitionedCall()) return Dispatch::kStraightLine;
  const tf::DataTypeVector& outputs = node.output_types();
  const bool is_plain =
      !op->is_stateful() && !node.IsControlFlow() && !TakesFunction(*op) &&
      std::none_of(outputs.begin(), outputs.end(), tf::IsRefType);
  return is_plain ? Dispatch::kStraightLine : Dispatch::kInline;
}

Dispatch DispatchFor(const tf::FunctionDef& function,
                     const tf::FunctionLibraryDefinition& library,
                     const tf::DeviceBase& device) {
  Dispatch dispatch = Dispatch::kStraightLine;
  const auto include = [&](const tf::FunctionDef& body) {
    tf::Graph scratch(tf::OpRegistry::Global());
    for (const tf::NodeDef& node : body.node_def()) {
      dispatch =
          std::max(dispatch, DispatchFor(node, library, device, &scratch));
    }
  };
  include(function);
  const auto callees = library.ReachableDefinitions(function);
  for (const std::string& name : callees.ListFunctionNames()) {
    include(*callees.Find(name));
  }
  return dispatch;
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

absl::Status FunctionInfo::Read(tf::OpKernelConstruction* context,
                                std::string attribute) {
  name = std::move(attribute);
  tf::NameAttrList call;
  TF_RETURN_IF_ERROR(context->GetAttr(name, &call));
  const tf::FunctionLibraryDefinition& library =
      *context->function_library()->GetFunctionLibraryDefinition();
  const tf::FunctionDef* function = library.Find(call.name());
  if (function == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat(name, " names the unknown function ", call.name()));
  }
  const tf::OpDef& signature = function->signature();
  TF_RETURN_IF_ERROR(AppendTypes(signature.input_arg(), call, &argument_types));
  TF_RETURN_IF_ERROR(AppendTypes(signature.output_arg(), call, &result_types));

  dispatch = DispatchFor(*function, library, *context->device());
  for (size_t i = 0; i < argument_types.size(); ++i) {
    argument_shapes.push_back(TracedShape(*function, i));
    // A resource may turn out to live on another device.
    if (argument_types[i] == tf::DT_RESOURCE) {
      dispatch = std::max(dispatch, Dispatch::kInline);
    }
  }
  tf::data::FunctionMetadata::Params params;
  params.use_inter_op_parallelism = dispatch != Dispatch::kStraightLine;
  return tf::data::FunctionMetadata::Create(context, std::move(call), params,
                                            &metadata);
}

absl::Status UserFunction::Instantiate(IteratorContext* context,
                                       const FunctionInfo& info,
                                       tf::data::CapturedFunction* captured) {
  info_ = &info;
  captured_tensors_ = &captured->captured_inputs();
  // TensorFlow would crash on more captured tensors than arguments. CheckTypes
  // then fails, and gives the message.
  if (captured_tensors_->size() > info.argument_types.size()) {
    return CheckTypes({});
  }
  return captured->Instantiate(context, &function_);
}

absl::Status UserFunction::Call(IteratorContext* context,
                                const Tensors& arguments, Tensors* results) {
  TF_RETURN_IF_ERROR(CheckTypes(arguments));
  results->clear();
  return function_->RunWithBorrowedArgs(ContextForCall(context), arguments,
                                        results);
}

absl::Status UserFunction::Consume(IteratorContext* context,
                                   Tensors&& arguments, Tensors* results) {
  TF_RETURN_IF_ERROR(CheckTypes(arguments));
  results->clear();
  return function_->Run(ContextForCall(context), std::move(arguments), results);
}

// The straight-line executor would pass a wrong type on to a kernel.
absl::Status UserFunction::CheckTypes(const Tensors& arguments) const {
  const tf::DataTypeVector& expected = info_->argument_types;
  const auto has_type = [](const tf::Tensor& tensor, tf::DataType type) {
    return tensor.dtype() == type;
  };
  if (arguments.size() + captured_tensors_->size() == expected.size() &&
      std::equal(arguments.begin(), arguments.end(), expected.begin(),
                 has_type) &&
      std::equal(captured_tensors_->begin(), captured_tensors_->end(),
                 expected.begin() + arguments.size(), has_type)) {
    return absl::OkStatus();
  }
  tf::DataTypeVector given;
  for (const Tensors* tensors : {&arguments, captured_tensors_}) {
    for (const tf::Tensor& tensor : *tensors) given.push_back(tensor.dtype());
  }
  return InvalidArgument(info_->name, " takes (", TypeNames(expected),
                         "), but was given (", TypeNames(given), ")");
}

// A context is slow to copy, so the copy is kept for as long as it agrees with
// the caller's in all that a call uses.
IteratorContext* UserFunction::ContextForCall(IteratorContext* context) {
  if (info_->dispatch == Dispatch::kPool) return context;
  if (!inline_context_ ||
      inline_context_->cancellation_manager() !=
          context->cancellation_manager() ||
      inline_context_->collective_executor() !=
          context->collective_executor()) {
    IteratorContext::Params params(context);
    params.runner = RunInline;
    inline_context_.emplace(std::move(params));
  }
  return &*inline_context_;
}

}  // namespace tfco
