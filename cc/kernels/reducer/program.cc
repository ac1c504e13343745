#include "cc/kernels/reducer/program.h"

#include <algorithm>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "tensorflow/core/common_runtime/shape_refiner.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/graph/algorithm.h"

namespace tfco {
namespace {

using Nodes = std::vector<const tf::Node*>;

// First in, first out, as TensorFlow's executor runs inexpensive kernels. The
// nodes of a loop are left out.
Nodes InExecutionOrder(const tf::Graph& graph) {
  std::vector<size_t> waiting_for(graph.num_node_ids());
  Nodes order;
  for (const tf::Node* node : graph.op_nodes()) {
    for (const tf::Node* input : node->in_nodes()) {
      waiting_for[node->id()] += input->IsOp();
    }
    if (waiting_for[node->id()] == 0) order.push_back(node);
  }
  for (size_t i = 0; i < order.size(); ++i) {
    const size_t ready = order.size();
    for (const tf::Node* next : order[i]->out_nodes()) {
      if (next->IsOp() && --waiting_for[next->id()] == 0) order.push_back(next);
    }
    std::sort(order.begin() + ready, order.end(), tf::NodeComparatorID());
  }
  return order;
}

bool CanRun(const tf::Node* node) {
  if (node->IsArg() || node->IsRetval() || node->IsSwitch()) return true;
  if (node->IsMerge()) {
    const auto& edges = node->out_edges();
    return std::none_of(edges.begin(), edges.end(), [](const tf::Edge* edge) {
      return edge->src_output() == 1;  // Says which input was taken.
    });
  }
  const auto calls = [](const auto& attribute) {
    return attribute.second.has_func() || attribute.second.list().func_size();
  };
  const auto& attributes = node->def().attr();
  const tf::DataTypeVector& inputs = node->input_types();
  const tf::DataTypeVector& outputs = node->output_types();
  // A random op keeps its state in its kernel, which would have to outlive the
  // iterator. Variables and tables are resources, and Assert has no state.
  const bool has_own_state =
      node->op_def().is_stateful() && !outputs.empty() &&
      std::count(inputs.begin(), inputs.end(), tf::DT_RESOURCE) == 0;
  return !has_own_state && !node->IsControlFlow() && !node->IsFunctionCall() &&
         !node->IsControlTrigger() &&
         std::none_of(attributes.begin(), attributes.end(), calls) &&
         std::none_of(outputs.begin(), outputs.end(), tf::IsRefType);
}

// Whether each tensor has a known rank, at most one unknown dimension, and few
// elements along the others. That holds for parsed rows and not for images.
bool IsSmall(const tf::Graph& graph, const Nodes& nodes) {
  constexpr double kMaxElements = 1 << 14;
  tf::ShapeRefiner refiner(graph.versions(), graph.op_registry());
  for (const tf::Node* node : nodes) {
    if (!refiner.AddNode(node).ok()) return false;
    auto* const shapes = refiner.GetContext(node);
    for (int i = 0; i < shapes->num_outputs(); ++i) {
      const auto shape = shapes->output(i);
      double elements = 1;
      int unknown = 0;
      for (int axis = 0; axis < shapes->Rank(shape); ++axis) {
        const int64_t size = shapes->Value(shapes->Dim(shape, axis));
        unknown += size < 0;
        elements *= std::max<int64_t>(size, 1);
      }
      if (!shapes->RankKnown(shape) || unknown > 1 || elements > kMaxElements) {
        return false;
      }
    }
  }
  return true;
}

ScalarOp ScalarOpOf(const tf::Node& node, std::string_view name) {
  ColumnType type, result;
  if (node.num_inputs() == 0 || node.num_outputs() != 1 ||
      !ToColumnType(node.input_types().back(), &type).ok() ||
      !ToColumnType(node.output_type(0), &result).ok()) {
    return nullptr;
  }
  bool truncates = false;
  tf::TryGetNodeAttr(node.attrs(), "Truncate", &truncates);
  return name == "Cast" && !truncates ? FindScalarCast(type, result)
                                      : FindScalarOp(name, type);
}

// Two terms give the same sum in either order, as do integers.
bool IsOrderedSum(const Step& step) {
  return step.node->node_def.op() == "AddN" && step.operands.size() > 2 &&
         !tf::DataTypeIsInteger(step.node->output_types[0]);
}

class ProgramBuilder {
 public:
  ProgramBuilder(const tf::Graph& graph, const Closure& closure)
      : outputs_(graph.num_node_ids()),
        capture_count_(closure.captured.size()) {
    const tf::OpDef& signature = closure.function().signature();
    program_.arguments.assign(signature.input_arg_size(), Program::kUnused);
    program_.results.resize(signature.output_arg_size());
  }

  // Nodes come after their inputs. Returns false if a constant is damaged.
  bool Add(const tf::Node& node) {
    Step step;
    step.node = node.properties();
    step.output_count = node.num_outputs();
    step.operands.resize(node.num_inputs());
    bool has_guarded_control_input = false;
    for (const tf::Edge* edge : node.in_edges()) {
      if (!edge->src()->IsOp()) continue;
      const std::vector<Register>& outputs = outputs_[edge->src()->id()];
      const bool is_control = edge->IsControlEdge();
      const Register input =
          is_control ? outputs.back() : outputs[edge->src_output()];
      if (!is_control) step.operands[edge->dst_input()].index = input;
      if (may_be_dead_[input]) step.guards.push_back(input);
      has_guarded_control_input |= is_control && may_be_dead_[input];
    }

    std::vector<Register>& outputs = outputs_[node.id()];
    const std::string& op = node.type_string();
    if (node.IsArg()) {
      outputs.assign(2, NewRegister());
      program_.arguments[IndexOf(node)] = outputs[0];
      return true;
    }
    if (node.IsRetval()) {
      program_.results[IndexOf(node)] = step.operands[0];
      return true;
    }
    if (node.IsConstant()) {
      auto& [index, tensor] = program_.constants.emplace_back();
      if (!tensor.FromProto(node.def().attr().at("value").tensor())) {
        return false;
      }
      index = NewRegister();
      step.operands = {{index}};
    }
    const bool is_identity = node.IsConstant() || op == "Identity";
    if (is_identity && !has_guarded_control_input) {
      outputs.assign(2, step.operands[0].index);
      return true;
    }
    if (op == "NoOp" && step.guards.empty()) {
      outputs = {NewRegister()};
      return true;
    }

    if (is_identity || op == "IdentityN" || op == "NoOp") {
      step.kind = Step::kCopy;
    } else if (node.IsSwitch()) {
      step.kind = Step::kSwitch;
    } else if (node.IsMerge()) {
      step.kind = Step::kMerge;
      step.output_count = 1;
      step.guards.clear();
    } else if (op == "AddN" && (step.scalar_op = ScalarOpOf(node, "Add"))) {
      step.kind = Step::kSum;
    } else if ((step.scalar_op = ScalarOpOf(node, op))) {
      step.kind = Step::kScalarOp;
    } else {
      step.kind = Step::kKernel;
      step.appender = FindAppender(node.def());
      program_.is_stateful |= node.op_def().is_stateful() && op != "Assert";
    }
    step.shortcut = FindShortcut(node.def());
    step.first_output = program_.register_count;
    for (int i = 0; i <= step.output_count; ++i) {
      outputs.push_back(
          NewRegister(node.IsControlFlow() || !step.guards.empty()));
    }
    program_.steps.push_back(std::move(step));
    return true;
  }

  Program Finish() && {
    auto& arguments = program_.arguments;
    program_.captures.assign(arguments.end() - capture_count_, arguments.end());
    arguments.resize(arguments.size() - capture_count_);
    const std::vector<bool> is_used = PlanReleases();
    for (Register& argument : arguments) {
      if (argument != Program::kUnused && !is_used[argument]) {
        argument = Program::kUnused;
      }
    }
    FindWhatFeedsSums();
    if (program_.steps.empty()) FindReturnedArguments();
    return std::move(program_);
  }

 private:
  static int IndexOf(const tf::Node& node) {
    return node.def().attr().at("index").i();
  }

  Register NewRegister(bool may_be_dead = false) {
    may_be_dead_.push_back(may_be_dead);
    return program_.register_count++;
  }

  // Returns whether each register is read.
  std::vector<bool> PlanReleases() {
    std::vector<bool> is_read_later(program_.register_count);
    for (const auto& [index, _] : program_.constants) {
      is_read_later[index] = true;
    }
    for (const Register index : program_.captures) {
      if (index != Program::kUnused) is_read_later[index] = true;
    }
    std::vector<int> reads(program_.register_count);
    const auto visit = [&](std::vector<Operand>* operands,
                           std::vector<Register>* releases) {
      for (const Operand& operand : *operands) ++reads[operand.index];
      for (Operand& operand : *operands) {
        const int count = std::exchange(reads[operand.index], 0);
        if (is_read_later[operand.index]) continue;
        is_read_later[operand.index] = true;
        operand.is_last_use = count == 1;
        releases->push_back(operand.index);
      }
    };
    visit(&program_.results, &program_.final_releases);
    for (auto step = program_.steps.rbegin(); step != program_.steps.rend();
         ++step) {
      for (int i = 0; i < step->output_count; ++i) {
        const Register output = step->first_output + i;
        if (!is_read_later[output]) step->releases.push_back(output);
      }
      visit(&step->operands, &step->releases);
    }
    return is_read_later;
  }

  void FindReturnedArguments() {
    const std::vector<Register>& arguments = program_.arguments;
    std::vector<int> indices;
    for (const Operand& result : program_.results) {
      const auto found =
          std::find(arguments.begin(), arguments.end(), result.index);
      if (found == arguments.end()) return;
      indices.push_back(found - arguments.begin());
    }
    program_.returned_arguments = std::move(indices);
  }

  // Any step but an elementwise one may pass on the buffer of an operand.
  void FindWhatFeedsSums() {
    std::vector<bool> feeds_sum(program_.register_count);
    for (auto step = program_.steps.rbegin(); step != program_.steps.rend();
         ++step) {
      const auto outputs = feeds_sum.begin() + step->first_output;
      step->feeds_sum = std::count(outputs, outputs + step->output_count, true);
      // An appender's result shares its buffer, where the kernel's does not.
      if (step->feeds_sum) step->appender = nullptr;
      if (IsOrderedSum(*step) ||
          (step->feeds_sum && step->kind != Step::kScalarOp)) {
        for (const Operand& operand : step->operands) {
          feeds_sum[operand.index] = true;
        }
      }
    }
  }

  Program program_;
  // By node: the register of each output, and then that of the node itself.
  std::vector<std::vector<Register>> outputs_;
  std::vector<bool> may_be_dead_;  // By register.
  const size_t capture_count_;
};

std::shared_ptr<const Program> Build(const tf::Graph& graph,
                                     const Closure& closure) {
  const Nodes nodes = InExecutionOrder(graph);
  if (std::ptrdiff_t(nodes.size()) != graph.num_op_nodes() ||
      !std::all_of(nodes.begin(), nodes.end(), CanRun)) {
    return nullptr;
  }
  ProgramBuilder builder(graph, closure);
  for (const tf::Node* node : nodes) {
    if (!builder.Add(*node)) return nullptr;
  }
  auto program = std::make_shared<Program>(std::move(builder).Finish());
  program->is_small = IsSmall(graph, nodes);
  return program;
}

// Forgets everything when it is full. A key holds the function's constants, so
// its size also stands for that of the program.
class ProgramCache {
 public:
  bool Find(const std::string& key, std::shared_ptr<const Program>* program) {
    const std::lock_guard lock(mutex_);
    const auto found = programs_.find(key);
    if (found != programs_.end()) *program = found->second;
    return found != programs_.end();
  }

  void Add(std::string key, std::shared_ptr<const Program> program) {
    if (key.size() > kMaxBytes) return;
    const std::lock_guard lock(mutex_);
    if ((bytes_ += key.size()) > kMaxBytes) {
      programs_.clear();
      bytes_ = key.size();
    }
    programs_.emplace(std::move(key), std::move(program));
  }

 private:
  static constexpr size_t kMaxBytes = 1 << 20;

  std::mutex mutex_;
  absl::flat_hash_map<std::string, std::shared_ptr<const Program>> programs_;
  size_t bytes_ = 0;
};

}  // namespace

std::shared_ptr<const Program> Compile(tf::FunctionLibraryRuntime* runtime,
                                       const Closure& closure) {
  static ProgramCache* const cache = new ProgramCache;
  std::string key = OptimizedGraphKey(runtime, closure);
  std::shared_ptr<const Program> program;
  if (cache->Find(key, &program)) return program;
  const auto build = [&](const tf::Graph& graph) {
    program = Build(graph, closure);
  };
  if (!VisitOptimizedGraph(runtime, closure, build)) return nullptr;
  cache->Add(std::move(key), program);
  return program;
}

}  // namespace tfco
