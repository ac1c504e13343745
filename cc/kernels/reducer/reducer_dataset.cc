// Group-by with the user's own functions: GroupByReducerDataset under both its
// names, and KeyedReducerDataset, which adds other keys and orders.

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <tuple>

#include "cc/kernels/borrowed.h"
#include "cc/kernels/groups/grouping_dataset.h"
#include "cc/kernels/reducer/row_reader.h"
#include "cc/kernels/reducer/user_function.h"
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
    const tf::FunctionLibraryDefinition& library =
        *context->function_library()->GetFunctionLibraryDefinition();
    std::array<FunctionSignature, kRoles> signatures;
    for (int role = 0; role < kRoles; ++role) {
      tf::NameAttrList call;
      TF_RETURN_IF_ERROR(context->GetAttr(kRoleNames[role], &call));
      TF_RETURN_IF_ERROR(
          signatures[role].Read(kRoleNames[role], call, library));
      TF_RETURN_IF_ERROR(tf::data::FunctionMetadata::Create(
          context, std::move(call), {}, &functions[role]));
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
    state_types = signatures[kInit].result_types;
    state_shapes = signatures[kReduce].argument_shapes;
    state_shapes.resize(state_types.size());
    return absl::OkStatus();
  }

  GroupingDataset::Outputs outputs;
  std::array<std::shared_ptr<tf::data::FunctionMetadata>, kRoles> functions;
  bool is_keyed_op = false;
  tf::DataTypeVector key_dtypes;
  std::vector<ColumnType> key_types;
  std::string order = "sorted";
  bool with_keys = false;
  tf::DataTypeVector state_types;
  Shapes state_shapes;
};

// Empty until init_func has succeeded, and again once the group is emitted.
using State = std::optional<Values>;

// Reads rows, and has the steps in the life of a group, whatever the order.
class ReducingGrouper : public Grouper {
 public:
  ReducingGrouper(const Settings& settings, const tf::data::DatasetBase& input)
      : settings_(settings), input_(input) {}

  absl::Status Instantiate(IteratorContext* context,
                           const CapturedFunctions& captured) {
    for (int role = 0; role < kRoles; ++role) {
      TF_RETURN_IF_ERROR(functions_[role].Instantiate(context, kRoleNames[role],
                                                      captured[role].get()));
    }
    return NewReader().Open(context);
  }

  const tf::data::DatasetBase* Source(
      const tf::data::DatasetBase&) const final {
    return rows_->source();
  }

  std::unique_ptr<IteratorContext> SourceContext(
      IteratorContext* context) const final {
    return rows_->SourceContext(context);
  }

  absl::Status Add(IteratorContext* context, Tensors element) final {
    TF_RETURN_IF_ERROR(rows_->Push(std::move(element)));
    return AddRows(context);
  }

  bool Ready() const final { return HasGroup() || !rows_->empty(); }

  absl::Status Next(IteratorContext* context, Tensors* out) final {
    return HasGroup() ? NextGroup(context, out) : AddRows(context);
  }

  absl::Status Write(StateWriter* writer) final {
    rows_->Write(writer);
    WriteGroups(writer);
    return absl::OkStatus();
  }

  absl::Status Read(StateReader* reader) final {
    TF_RETURN_IF_ERROR(NewReader().Read(reader));
    return ReadGroups(reader);
  }

 protected:
  virtual absl::Status AddRow(IteratorContext* context, const Values& key,
                              const Values& row) = 0;
  // Whether NextGroup has to come before any more rows.
  virtual bool HasGroup() const = 0;
  virtual absl::Status NextGroup(IteratorContext* context, Tensors* out) = 0;
  virtual void WriteGroups(StateWriter* writer) const = 0;
  virtual absl::Status ReadGroups(StateReader* reader) = 0;

  virtual bool Needs(size_t component) const {
    return functions_[kKey].Reads(component) ||
           functions_[kReduce].Reads(settings_.state_types.size() + component);
  }

  // If reduce_func fails, the state stays as it was.
  absl::Status Reduce(IteratorContext* context, const Values& key,
                      const Values& row, State* state) {
    if (!*state) {
      Values first;
      TF_RETURN_IF_ERROR(functions_[kInit].Call(context, key, &first));
      *state = std::move(first);
    }
    return functions_[kReduce].Update(context, &**state, row);
  }

  // Appends the result to `out`, which holds the key if that is wanted.
  absl::Status Finalize(IteratorContext* context, const Values& state,
                        Tensors* out) {
    Values results;
    TF_RETURN_IF_ERROR(functions_[kFinalize].Call(context, state, &results));
    AppendTensors(results, out);
    tf::DataTypeVector types;
    for (const tf::Tensor& tensor : *out) types.push_back(tensor.dtype());
    if (types == settings_.outputs.types) return absl::OkStatus();
    return InvalidArgument("output_types is (",
                           TypeNames(settings_.outputs.types),
                           "), but a group gave (", TypeNames(types), ")");
  }

  static absl::Status ReadValues(StateReader* reader,
                                 const tf::DataTypeVector& types,
                                 const Shapes& shapes, Values* values) {
    Tensors tensors;
    TF_RETURN_IF_ERROR(reader->ReadTensors(types, shapes, &tensors));
    *values = ToValues(std::move(tensors));
    return absl::OkStatus();
  }

  absl::Status ReadState(StateReader* reader, State* state) const {
    return ReadValues(reader, settings_.state_types, settings_.state_shapes,
                      &state->emplace());
  }

  const Settings& settings_;
  const tf::data::DatasetBase& input_;

 private:
  RowReader& NewReader() {
    return rows_.emplace(input_, [this](size_t i) { return Needs(i); });
  }

  // Returns now and then, so that another thread can save the iterator.
  absl::Status AddRows(IteratorContext* context) {
    constexpr int kRowsInStep = 256;
    tf::CancellationManager* cancellation = context->cancellation_manager();
    for (int i = 0; i < kRowsInStep && !rows_->empty() && !HasGroup(); ++i) {
      bool is_kept;
      TF_RETURN_IF_ERROR(rows_->Pop(context, &row_, &is_kept));
      if (is_kept) {
        TF_RETURN_IF_ERROR(ComputeKey(context));
        TF_RETURN_IF_ERROR(AddRow(context, key_, row_));
      }
      if (cancellation != nullptr && cancellation->IsCancelled()) break;
    }
    return absl::OkStatus();
  }

  absl::Status ComputeKey(IteratorContext* context) {
    TF_RETURN_IF_ERROR(functions_[kKey].Call(context, row_, &key_));
    const auto is_scalar_of = [](const Value& part, tf::DataType type) {
      return part.dtype == type && part.size() == 1;
    };
    const tf::DataTypeVector& types = settings_.key_dtypes;
    if (std::equal(key_.begin(), key_.end(), types.begin(), types.end(),
                   is_scalar_of)) {
      return absl::OkStatus();
    }
    std::string got;
    for (const tf::Tensor& part : ToTensors(key_)) {
      absl::StrAppend(&got, " ", tf::DataTypeString(part.dtype()),
                      part.shape().DebugString());
    }
    return InvalidArgument("a key is one scalar for each of (",
                           TypeNames(types), "), but key_func gave", got);
  }

  std::array<UserFunction, kRoles> functions_;
  std::optional<RowReader> rows_;
  // Kept for their capacity.
  Values row_;
  Values key_;
};

// Holds every group until the input ends: the orders sorted and first_seen.
class TableGrouper : public ReducingGrouper {
 public:
  TableGrouper(const Settings& settings, const tf::data::DatasetBase& input)
      : ReducingGrouper(settings, input), table_(settings.key_types) {
    for (const ColumnType type : settings.key_types) {
      key_columns_.push_back(ViewColumn(tf::Tensor(), type));
    }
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

 private:
  absl::Status AddRow(IteratorContext* context, const Values& key,
                      const Values& row) override {
    GroupId group;
    if (key.size() == 1 && key[0].is_scalar) {
      const uint64_t bits = key[0].scalar.bits;
      std::optional<Recent>& recent = recent_[bits % recent_.size()];
      if (!recent || recent->key != bits) {
        TF_RETURN_IF_ERROR(Assign(key, &group));
        recent = {bits, group};
      }
      group = recent->group;
    } else {
      TF_RETURN_IF_ERROR(Assign(key, &group));
    }
    return Reduce(context, key, row, &states_[group]);
  }

  absl::Status Assign(const Values& key, GroupId* group) {
    for (size_t i = 0; i < key.size(); ++i) {
      key_columns_[i].data = key[i].data();
    }
    TF_RETURN_IF_ERROR(
        FromCore(table_.Assign(key_columns_, Selection::Run(0, 1), group)));
    if (*group >= states_.size()) states_.resize(table_.size());
    return absl::OkStatus();
  }

  bool HasGroup() const override { return !waiting_.empty(); }

  absl::Status NextGroup(IteratorContext* context, Tensors* out) override {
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
  void WriteGroups(StateWriter* writer) const override {
    for (GroupId group = 0; group < states_.size(); ++group) {
      if (!states_[group]) continue;
      writer->WriteFlag(true);
      table_.WriteKey(group, writer->fields());
      writer->WriteTensors(ToTensors(*states_[group]));
    }
    writer->WriteFlag(false);
  }

  absl::Status ReadGroups(StateReader* reader) override {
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

  struct Recent {
    uint64_t key;
    GroupId group;
  };

  GroupTable table_;
  // The table is made for batches. Asking it for one number costs more than a
  // small reducer does, so its last answers are kept.
  std::array<std::optional<Recent>, 1021> recent_;
  std::vector<State> states_;
  std::vector<GroupId> waiting_;  // The next to go is last.
  std::vector<Column> key_columns_;
};

// Holds one group, and emits it when the key changes. The element that brought
// the change waits until then, so there are never two states.
class ConsecutiveGrouper : public ReducingGrouper {
 public:
  using ReducingGrouper::ReducingGrouper;

  void EndInput() override { input_ended_ = true; }

 private:
  struct Row {
    Values key;
    Values element;
  };

  // A checkpoint holds the waiting element whole.
  bool Needs(size_t) const override { return true; }

  absl::Status AddRow(IteratorContext* context, const Values& key,
                      const Values& row) override {
    if (!state_) {
      SetKey(key);
    } else if (!std::equal(key.begin(), key.end(), key_.begin(), SamePart)) {
      waiting_ = Row{key, row};
      return absl::OkStatus();
    }
    return Reduce(context, key_, row, &state_);
  }

  bool HasGroup() const override {
    return waiting_ || (input_ended_ && state_);
  }

  absl::Status NextGroup(IteratorContext* context, Tensors* out) override {
    if (!state_) {
      const Row row = *std::exchange(waiting_, std::nullopt);
      return AddRow(context, row.key, row.element);
    }
    for (size_t i = 0; settings_.with_keys && i < key_.size(); ++i) {
      // Cannot fail: the part has one element.
      std::ignore =
          out->emplace_back().CopyFrom(key_[i].ToTensor(), tf::TensorShape());
    }
    return Finalize(context, *std::exchange(state_, std::nullopt), out);
  }

  void WriteGroups(StateWriter* writer) const override {
    writer->WriteFlag(state_.has_value());
    if (state_) {
      writer->WriteTensors(ToTensors(key_));
      writer->WriteTensors(ToTensors(*state_));
    }
    writer->WriteFlag(waiting_.has_value());
    if (waiting_) {
      writer->WriteTensors(ToTensors(waiting_->key));
      writer->WriteTensors(ToTensors(waiting_->element));
    }
  }

  absl::Status ReadGroups(StateReader* reader) override {
    bool present;
    TF_RETURN_IF_ERROR(reader->ReadFlag(&present));
    if (present) {
      TF_RETURN_IF_ERROR(ReadKey(reader, &key_));
      TF_RETURN_IF_ERROR(ReadState(reader, &state_));
    }
    TF_RETURN_IF_ERROR(reader->ReadFlag(&present));
    if (!present) return absl::OkStatus();
    TF_RETURN_IF_ERROR(ReadKey(reader, &waiting_.emplace().key));
    return ReadValues(reader, input_.output_dtypes(), input_.output_shapes(),
                      &waiting_->element);
  }

  void SetKey(const Values& key) {
    key_ = key;
    for (Value& part : key_) {
      if (part.tensor) CopyIfBorrowed(&*part.tensor);
    }
  }

  static bool SamePart(const Value& a, const Value& b) {
    if (a.dtype == tf::DT_STRING) {
      return Elements<tf::tstring>(*a.tensor)[0] ==
             Elements<tf::tstring>(*b.tensor)[0];
    }
    const size_t size = tf::DataTypeSize(a.dtype);
    return Scalar::Load(a.data(), size).bits ==
           Scalar::Load(b.data(), size).bits;
  }

  absl::Status ReadKey(StateReader* reader, Values* key) const {
    const tf::DataTypeVector& types = settings_.key_dtypes;
    TF_RETURN_IF_ERROR(ReadValues(reader, types, Shapes(types.size()), key));
    for (const Value& part : *key) {
      if (part.size() != 1) return InvalidArgument("a key is no scalar");
    }
    return absl::OkStatus();
  }

  Values key_;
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
      made = std::make_unique<TableGrouper>(*settings_, input());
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
                                  context, settings_->functions[role],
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
