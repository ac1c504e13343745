// TensorFlow shows a function's final graph to its executor alone. So we
// instantiate the function with the options of tf.data, and name an executor
// whose factory shows it to us.

#include "cc/kernels/reducer/optimized_graph.h"

#include <algorithm>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "tensorflow/core/common_runtime/executor.h"
#include "tensorflow/core/common_runtime/executor_factory.h"
#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/resource_handle.h"
#include "tensorflow/core/grappler/optimizers/meta_optimizer.h"
#include "tensorflow/core/lib/strings/proto_serialization.h"

namespace tfco {
namespace {

using Options = tf::FunctionLibraryRuntime::InstantiateOptions;

thread_local const GraphVisitor* visitor = nullptr;

class VisitingExecutorFactory : public tf::ExecutorFactory {
 public:
  static const std::string& Name() {
    static const std::string* const name = [] {
      auto* made = new std::string("TFCO_VISIT_GRAPH");
      Register(*made, new VisitingExecutorFactory);
      return made;
    }();
    return *name;
  }

  absl::Status NewExecutor(const tf::LocalExecutorParams& params,
                           const tf::Graph& graph,
                           std::unique_ptr<tf::Executor>* executor) override {
    if (visitor != nullptr) (*visitor)(graph);
    return tf::NewExecutor("", params, graph, executor);
  }
};

tf::ConfigProto ConfigOf(tf::FunctionLibraryRuntime* runtime) {
  return runtime->config_proto() ? *runtime->config_proto() : tf::ConfigProto();
}

// The variable that a captured tensor refers to, or null.
const tf::DtypeAndPartialTensorShape* VariableOf(const tf::Tensor& tensor) {
  if (tensor.dtype() != tf::DT_RESOURCE || tensor.dims() != 0) return nullptr;
  const auto& held =
      Elements<tf::ResourceHandle>(tensor)[0].dtypes_and_shapes();
  return held.empty() ? nullptr : &held[0];
}

// As in CapturedFunction::Instantiate, for a function on one device.
Options OptionsOfDatasets(tf::FunctionLibraryRuntime* runtime,
                          const Closure& closure) {
  const tf::OpDef& signature = closure.function().signature();
  Options options;
  options.lib_def = &closure.library;
  options.create_kernels_eagerly = true;
  options.default_device_to_target = true;
  options.is_multi_device_function = true;
  options.config_proto = ConfigOf(runtime);
  options.target = runtime->device()->name();
  options.input_devices.assign(signature.input_arg_size(), options.target);
  options.output_devices.assign(signature.output_arg_size(), options.target);
  int index = signature.input_arg_size() - closure.captured.size();
  for (const tf::Tensor& tensor : closure.captured) {
    if (const auto* variable = VariableOf(tensor)) {
      options.input_resource_dtypes_and_shapes[index] = *variable;
    }
    ++index;
  }

  tf::ConfigProto config = options.config_proto;
  auto* rewrites = config.mutable_graph_options()->mutable_rewrite_options();
  rewrites->set_layout_optimizer(tf::RewriterConfig::OFF);
  rewrites->set_constant_folding(tf::RewriterConfig::OFF);
  options.optimize_graph_fn = [config, name = signature.name()](
                                  auto results, auto kept, auto* library,
                                  const auto& devices, auto* cpu, auto* graph) {
    tf::grappler::GrapplerItem::OptimizationOptions limits;
    limits.allow_pruning_stateful_and_dataset_ops = false;
    return tf::grappler::OptimizeGraph(std::move(results), std::move(kept),
                                       library, devices, cpu, config, name,
                                       limits, graph);
  };
  return options;
}

}  // namespace

bool VisitOptimizedGraph(tf::FunctionLibraryRuntime* runtime,
                         const Closure& closure, const GraphVisitor& visit) {
  Options options = OptionsOfDatasets(runtime, closure);
  options.executor_type = VisitingExecutorFactory::Name();
  int count = 0;
  const GraphVisitor counting = [&](const tf::Graph& graph) {
    if (++count == 1) visit(graph);
  };
  tf::FunctionLibraryRuntime::Handle handle;
  const absl::Cleanup restore = [outer = std::exchange(visitor, &counting)] {
    visitor = outer;
  };
  absl::Status status = runtime->Instantiate(
      closure.call.name(), tf::AttrSlice(&closure.call.attr()), options,
      &handle);
  if (status.ok()) status = runtime->ReleaseHandle(handle);
  return status.ok() && count == 1;
}

std::string OptimizedGraphKey(tf::FunctionLibraryRuntime* runtime,
                              const Closure& closure) {
  std::string key = runtime->device()->name();
  const auto append = [&key](const auto& message) {
    std::string bytes;
    tf::SerializeToStringDeterministic(message, &bytes);
    absl::StrAppend(&key, ";", bytes.size(), ":", bytes);
  };
  append(ConfigOf(runtime));
  tf::NameAttrList call = closure.call;
  call.clear_name();
  append(call);
  tf::FunctionDef function = closure.function();
  function.mutable_signature()->clear_name();
  append(function);
  const auto callees = closure.library.ReachableDefinitions(closure.function());
  std::vector<std::string> names = callees.ListFunctionNames();
  std::sort(names.begin(), names.end());
  for (const std::string& name : names) append(*callees.Find(name));
  for (const tf::Tensor& tensor : closure.captured) {
    const auto* variable = VariableOf(tensor);
    absl::StrAppend(&key, ";", variable ? variable->dtype : tf::DT_INVALID,
                    variable ? variable->shape.DebugString() : "");
  }
  return key;
}

}  // namespace tfco
