// Group-by with the user's own functions: GroupByReducerDataset under both its
// names, and KeyedReducerDataset, which adds other keys and orders.

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <tuple>

#include "cc/kernels/borrowed.h"
#include "cc/kernels/groups/grouping_dataset.h"
#include "cc/kernels/groups/user_function.h"
#include "tensorflow/core/common_runtime/input_colocation_exemption_registry.h"

namespace tfco {
namespace {

enum Role { kKey, kInit, kReduce, kFinalize, kRoles };
constexpr const char* kRoleNames[] = {"key_func", "init_func", "reduce_func",
                                      "finalize_func"};

std::string CapturesName(int role) {
  return absl::StrCat(kRoleNames[role], "_other_arguments");
}

using CapturedFunctions =
    std::array<std::unique_ptr<tf::data::CapturedFunction>, kRoles>;

// A kernel's attributes. The defaults are those of the compatible ops.
struct Settings {
  absl::Status Read(tf::OpKernelConstruction* context) {
    TF_RETURN_IF_ERROR(outputs.Read(context));
    for (int role = 0; role < kRoles; ++role) {
      TF_RETURN_IF_ERROR(functions[role].Read(context, kRoleNames[role]));
    }
    is_keyed_op = context->HasAttr("key_types");
    if (is_keyed_op) {
      TF_RETURN_IF_ERROR(context->GetAttr("key_types", &key_dtypes));
      TF_RETURN_IF_ERROR(context->GetAttr("order", &order));
      TF_RETURN_IF_ERROR(context->GetAttr("with_keys", &with_keys));
    } else {
      key_dtypes = {tf::DT_INT64};
    }
    for (const tf::DataType dtype : key_dtypes) {
      TF_RETURN_IF_ERROR(ToColumnType(dtype, &key_types.emplace_back()));
    }
    state_types = functions[kInit].result_types;
    state_shapes = functions[kReduce].argument_shapes;
    state_shapes.resize(state_types.size());
    return absl::OkStatus();
  }

  GroupingDataset::Outputs outputs;
  std::array<FunctionInfo, kRoles> functions;
  bool is_keyed_op = false;
  tf::DataTypeVector key_dtypes;
  std::vector<ColumnType> key_types;
  std::string order = "sorted";
  bool with_keys = false;
  tf::DataTypeVector state_types;
  Shapes state_shapes;
};

// Empty until init_func has succeeded, and again once the group is emitted.
using State = std::optional<Tensors>;

// The steps in the life of a group, whatever the order.
class ReducingGrouper : public Grouper {
 public:
  explicit ReducingGrouper(const Settings& settings) : settings_(settings) {}

  absl::Status Instantiate(IteratorContext* context,
                           const CapturedFunctions& captured) {
    for (int role = 0; role < kRoles; ++role) {
      TF_RETURN_IF_ERROR(functions_[role].Instantiate(
          context, settings_.functions[role], captured[role].get()));
    }
    return absl::OkStatus();
  }

 protected:
  absl::Status ComputeKey(IteratorContext* context, const Tensors& element,
                          Tensors* key) {
    TF_RETURN_IF_ERROR(functions_[kKey].Call(context, element, key));
    const auto is_scalar_of = [](const tf::Tensor& part, tf::DataType type) {
      return part.dtype() == type && part.NumElements() == 1;
    };
    const tf::DataTypeVector& types = settings_.key_dtypes;
    if (std::equal(key->begin(), key->end(), types.begin(), types.end(),
                   is_scalar_of)) {
      return absl::OkStatus();
    }
    std::string got;
    for (const tf::Tensor& part : *key) {
      absl::StrAppend(&got, " ", tf::DataTypeString(part.dtype()),
                      part.shape().DebugString());
    }
    return InvalidArgument("a key is one scalar for each of (",
                           TypeNames(types), "), but key_func gave", got);
  }

  // If reduce_func fails, the state stays as it was.
  absl::Status Reduce(IteratorContext* context, const Tensors& key,
                      Tensors element, State* state) {
    if (!*state) {
      TF_RETURN_IF_ERROR(functions_[kInit].Call(context, key, &results_));
      *state = std::move(results_);
    }
    Tensors arguments;
    arguments.reserve((*state)->size() + element.size());
    arguments = **state;
    std::move(element.begin(), element.end(), std::back_inserter(arguments));
    const absl::Status status =
        functions_[kReduce].Consume(context, std::move(arguments), &results_);
    if (status.ok()) (*state)->swap(results_);
    results_.clear();
    return status;
  }

  // Appends the result to `out`, which holds the key if that is wanted.
  absl::Status Finalize(IteratorContext* context, const Tensors& state,
                        Tensors* out) {
    TF_RETURN_IF_ERROR(functions_[kFinalize].Call(context, state, &results_));
    std::move(results_.begin(), results_.end(), std::back_inserter(*out));
    tf::DataTypeVector types;
    for (const tf::Tensor& tensor : *out) types.push_back(tensor.dtype());
    if (types == settings_.outputs.types) return absl::OkStatus();
    return InvalidArgument("output_types is (",
                           TypeNames(settings_.outputs.types),
                           "), but a group gave (", TypeNames(types), ")");
  }

  absl::Status ReadState(StateReader* reader, State* state) const {
    return reader->ReadTensors(settings_.state_types, settings_.state_shapes,
                               &state->emplace());
  }

  const Settings& settings_;

 private:
  std::array<UserFunction, kRoles> functions_;
  Tensors results_;  // Kept for its capacity.
};

// Holds every group until the input ends: the orders sorted and first_seen.
class TableGrouper : public ReducingGrouper {
 public:
  explicit TableGrouper(const Settings& settings)
      : ReducingGrouper(settings),
        table_(settings.key_types),
        key_columns_(settings.key_types.size()) {}

  absl::Status Add(IteratorContext* context, Tensors element) override {
    TF_RETURN_IF_ERROR(ComputeKey(context, element, &key_));
    for (size_t i = 0; i < key_.size(); ++i) {
      key_columns_[i] = ViewColumn(key_[i], settings_.key_types[i]);
    }
    GroupId group;
    TF_RETURN_IF_ERROR(
        FromCore(table_.Assign(key_columns_, Selection::Run(0, 1), &group)));
    states_.resize(table_.size());
    return Reduce(context, key_, std::move(element), &states_[group]);
  }

  bool Broken() const override { return table_.full(); }

  void EndInput() override {
    if (settings_.order == "sorted") {
      waiting_ = table_.Sorted();
    } else {
      waiting_.resize(table_.size());
      std::iota(waiting_.begin(), waiting_.end(), 0);
    }
    std::reverse(waiting_.begin(), waiting_.end());
  }

  bool Ready() const override { return !waiting_.empty(); }

  absl::Status Next(IteratorContext* context, Tensors* out) override {
    const GroupId group = waiting_.back();
    waiting_.pop_back();
    const State state = std::exchange(states_[group], std::nullopt);
    if (!state) return absl::OkStatus();
    for (size_t i = 0; settings_.with_keys && i < key_columns_.size(); ++i) {
      out->emplace_back(settings_.key_dtypes[i], tf::TensorShape());
      StoreKeyPart(table_.Key(group, i), settings_.key_types[i], &out->back());
    }
    return Finalize(context, *state, out);
  }

  // Each group is a flag, its key and its state; a cleared flag ends the list.
  absl::Status Write(StateWriter* writer) override {
    for (GroupId group = 0; group < states_.size(); ++group) {
      if (!states_[group]) continue;
      writer->WriteFlag(true);
      table_.WriteKey(group, writer->fields());
      writer->WriteTensors(*states_[group]);
    }
    writer->WriteFlag(false);
    return absl::OkStatus();
  }

  absl::Status Read(StateReader* reader) override {
    for (bool more;;) {
      TF_RETURN_IF_ERROR(reader->ReadFlag(&more));
      if (!more) return absl::OkStatus();
      GroupId group;
      TF_RETURN_IF_ERROR(
          FromCore(table_.ReadKey(reader->fields(), reader->layout(), &group)));
      if (group < states_.size()) return InvalidArgument("a key comes twice");
      TF_RETURN_IF_ERROR(ReadState(reader, &states_.emplace_back()));
    }
  }

 private:
  GroupTable table_;
  std::vector<State> states_;
  std::vector<GroupId> waiting_;  // The next to go is last.
  Tensors key_;
  std::vector<Column> key_columns_;
};

// Holds one group, and emits it when the key changes. The element that brought
// the change waits until then, so there are never two states.
class ConsecutiveGrouper : public ReducingGrouper {
 public:
  ConsecutiveGrouper(const Settings& settings,
                     const tf::data::DatasetBase& input)
      : ReducingGrouper(settings), input_(input) {}

  absl::Status Add(IteratorContext* context, Tensors element) override {
    Tensors key;
    TF_RETURN_IF_ERROR(ComputeKey(context, element, &key));
    for (tf::Tensor& part : key) CopyIfBorrowed(&part);
    if (!state_) {
      key_ = std::move(key);
    } else if (!std::equal(key.begin(), key.end(), key_.begin(), SamePart)) {
      waiting_ = Row{std::move(key), std::move(element)};
      return absl::OkStatus();
    }
    return Reduce(context, key_, std::move(element), &state_);
  }

  void EndInput() override { input_ended_ = true; }

  bool Ready() const override { return waiting_ || (input_ended_ && state_); }

  absl::Status Next(IteratorContext* context, Tensors* out) override {
    if (!state_) {
      Row row = *std::exchange(waiting_, std::nullopt);
      key_ = std::move(row.key);
      return Reduce(context, key_, std::move(row.element), &state_);
    }
    for (size_t i = 0; settings_.with_keys && i < key_.size(); ++i) {
      // Cannot fail: the part has one element.
      std::ignore = out->emplace_back().CopyFrom(key_[i], tf::TensorShape());
    }
    return Finalize(context, *std::exchange(state_, std::nullopt), out);
  }

  absl::Status Write(StateWriter* writer) override {
    writer->WriteFlag(state_.has_value());
    if (state_) {
      writer->WriteTensors(key_);
      writer->WriteTensors(*state_);
    }
    writer->WriteFlag(waiting_.has_value());
    if (waiting_) {
      writer->WriteTensors(waiting_->key);
      writer->WriteTensors(waiting_->element);
    }
    return absl::OkStatus();
  }

  absl::Status Read(StateReader* reader) override {
    bool present;
    TF_RETURN_IF_ERROR(reader->ReadFlag(&present));
    if (present) {
      TF_RETURN_IF_ERROR(ReadKey(reader, &key_));
      TF_RETURN_IF_ERROR(ReadState(reader, &state_));
    }
    TF_RETURN_IF_ERROR(reader->ReadFlag(&present));
    if (!present) return absl::OkStatus();
    TF_RETURN_IF_ERROR(ReadKey(reader, &waiting_.emplace().key));
    return reader->ReadTensors(input_.output_dtypes(), input_.output_shapes(),
                               &waiting_->element);
  }

 private:
  struct Row {
    Tensors key;
    Tensors element;
  };

  static bool SamePart(const tf::Tensor& a, const tf::Tensor& b) {
    return a.dtype() == tf::DT_STRING
               ? Elements<tf::tstring>(a)[0] == Elements<tf::tstring>(b)[0]
               : a.tensor_data() == b.tensor_data();
  }

  absl::Status ReadKey(StateReader* reader, Tensors* key) const {
    const tf::DataTypeVector& types = settings_.key_dtypes;
    TF_RETURN_IF_ERROR(reader->ReadTensors(types, Shapes(types.size()), key));
    for (const tf::Tensor& part : *key) {
      if (part.NumElements() != 1) return InvalidArgument("a key is no scalar");
    }
    return absl::OkStatus();
  }

  const tf::data::DatasetBase& input_;
  Tensors key_;
  State state_;
  std::optional<Row> waiting_;
  bool input_ended_ = false;
};

class ReducerDataset : public GroupingDataset {
 public:
  ReducerDataset(tf::OpKernelContext* context, const DatasetBase* input,
                 std::shared_ptr<const Settings> settings,
                 CapturedFunctions captured)
      : GroupingDataset(context, "TfcoGroupByReducer", input,
                        settings->outputs),
        settings_(std::move(settings)),
        captured_(std::move(captured)) {}

  absl::Status MakeGrouper(IteratorContext* context,
                           std::unique_ptr<Grouper>* grouper) const override {
    std::unique_ptr<ReducingGrouper> made;
    if (settings_->order == "consecutive") {
      made = std::make_unique<ConsecutiveGrouper>(*settings_, input());
    } else {
      made = std::make_unique<TableGrouper>(*settings_);
    }
    TF_RETURN_IF_ERROR(made->Instantiate(context, captured_));
    *grouper = std::move(made);
    return absl::OkStatus();
  }

  std::string Signature() const override {
    return absl::StrCat("order: ", settings_->order,
                        "; input: ", TypeNames(input().output_dtypes()),
                        "; key: ", TypeNames(settings_->key_dtypes),
                        "; state: ", TypeNames(settings_->state_types),
                        "; output: ", TypeNames(output_dtypes()));
  }

  absl::Status CheckOwnExternalState() const override {
    for (const auto& function : captured_) {
      TF_RETURN_IF_ERROR(function->CheckExternalState());
    }
    return absl::OkStatus();
  }

 private:
  absl::Status AsGraphDefInternal(tf::data::SerializationContext* context,
                                  DatasetGraphDefBuilder* builder,
                                  tf::Node** node) const override {
    GraphNode self;
    for (int role = 0; role < kRoles; ++role) {
      tf::DataTypeVector types;
      TF_RETURN_IF_ERROR(captured_[role]->AddToGraph(
          context, builder, &self.input_lists.emplace_back(), &types));
      self.Set(kRoleNames[role], captured_[role]->func());
      self.Set("T" + CapturesName(role), types);
    }
    if (settings_->is_keyed_op) {
      self.Set("key_types", settings_->key_dtypes);
      self.Set("order", settings_->order);
      self.Set("with_keys", settings_->with_keys);
    }
    return AddToGraph(context, builder, self, node);
  }

  const std::shared_ptr<const Settings> settings_;
  const CapturedFunctions captured_;
};

class ReducerDatasetKernel : public tf::data::UnaryDatasetOpKernel {
 public:
  explicit ReducerDatasetKernel(tf::OpKernelConstruction* context)
      : UnaryDatasetOpKernel(context) {
    OP_REQUIRES_OK(context, settings_->Read(context));
  }

 private:
  void MakeDataset(tf::OpKernelContext* context, tf::data::DatasetBase* input,
                   tf::data::DatasetBase** output) override {
    CapturedFunctions captured;
    for (int role = 0; role < kRoles; ++role) {
      OP_REQUIRES_OK(context, tf::data::CapturedFunction::Create(
                                  context, settings_->functions[role].metadata,
                                  CapturesName(role), &captured[role]));
    }
    *output =
        new ReducerDataset(context, input, settings_, std::move(captured));
  }

  const std::shared_ptr<Settings> settings_ = std::make_shared<Settings>();
};

// The exemption lets the functions capture resources of other devices.
#define TFCO_REGISTER_REDUCER(name)                 \
  TFCO_REGISTER_KERNEL(name, ReducerDatasetKernel); \
  REGISTER_INPUT_COLOCATION_EXEMPTION("Tfco>" name)

namespace input_colocation_exemption_registration =
    tf::input_colocation_exemption_registration;

TFCO_REGISTER_REDUCER("GroupByReducerDataset");
TFCO_REGISTER_REDUCER("ExperimentalGroupByReducerDataset");
TFCO_REGISTER_REDUCER("KeyedReducerDataset");

}  // namespace
}  // namespace tfco
