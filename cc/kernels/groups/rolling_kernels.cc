// The ops of cc/ops/rolling_ops.cc.

#include <mutex>
#include <numeric>
#include <shared_mutex>

#include "cc/core/huge_pages.h"
#include "cc/core/rolling/rolling.h"
#include "cc/core/rolling/rolling_state.h"
#include "cc/kernels/groups/tensor_aggregator.h"
#include "cc/kernels/shared_resource.h"

namespace tfco {
namespace {

// Reads the first inputs: the window, and the parameters of each statistic.
absl::Status ReadDefinition(tf::OpKernelContext* context,
                            const PlanAttributes& attributes,
                            const tf::DataTypeVector& types,
                            AggregatePlan* plan, Window* window) {
  const Span<const double> ticks = Elements<double>(context->input(0));
  if (ticks.size() != 4) {
    return InvalidArgument("window must have 4 numbers, got ", ticks.size());
  }
  *window = {{ticks[0], ticks[1]}, {ticks[2], ticks[3]}};
  TF_RETURN_IF_ERROR(FromCore(window->Check()));
  tf::OpInputList parameters;
  TF_RETURN_IF_ERROR(context->input_list("parameters", &parameters));
  Tensors tensors;
  for (const tf::Tensor& tensor : parameters) tensors.push_back(tensor);
  return attributes.ToPlan(types, tensors, plan);
}

// Rows that ask: all columns but the last are keys.
AggregatePlan PlanOfAsking(std::vector<AggregatePlan::Input> columns) {
  std::vector<size_t> keys(columns.size() - 1);
  std::iota(keys.begin(), keys.end(), 0);
  return {std::move(columns), std::move(keys), {}};
}

// Allocates the outputs in turn, and demands that they have the right types.
class Outputs {
 public:
  explicit Outputs(tf::OpKernelContext* context) : context_(context) {}

  absl::Status NextType(ColumnType* type) const {
    if (next_ == context_->num_outputs()) {
      return InvalidArgument("output_types needs more than ", next_, " types");
    }
    return ToColumnType(context_->expected_output_dtype(next_), type);
  }

  template <typename T>
  absl::Status Allocate(ColumnType type, int64_t size, T** data) {
    ColumnType declared;
    TF_RETURN_IF_ERROR(NextType(&declared));
    if (declared != type) {
      return InvalidArgument("output ", next_, " must have type ", Name(type),
                             ", got ", Name(declared));
    }
    tf::Tensor* tensor;
    TF_RETURN_IF_ERROR(context_->allocate_output(next_++, {size}, &tensor));
    *data = static_cast<T*>(tensor->data());
    AdviseHugePages(*data, size * tf::DataTypeSize(tensor->dtype()));
    return absl::OkStatus();
  }

  absl::Status CheckComplete() const {
    return CheckOneForEach("output_types", context_->num_outputs(), next_,
                           "outputs");
  }

 private:
  tf::OpKernelContext* const context_;
  int next_ = 0;
};

// A kernel whose last inputs are columns.
class RowsKernel : public Kernel {
 public:
  explicit RowsKernel(tf::OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, components_.Read(context));
    OP_REQUIRES_OK(context, components_.ReadText(context));
    OP_REQUIRES_OK(context, context->GetAttr("column_types", &types_));
    OP_REQUIRES_OK(context, context->GetAttr("time_scale", &scale_));
  }

 protected:
  // Gives the plan's columns their types. The batch is a view of the inputs.
  absl::Status ReadRows(tf::OpKernelContext* context, AggregatePlan* plan,
                        Batch* batch) const {
    TF_RETURN_IF_ERROR(CheckOneForEach("column_types", types_.size(),
                                       plan->columns.size(), "columns"));
    for (size_t i = 0; i < types_.size(); ++i) {
      TF_RETURN_IF_ERROR(ToColumnType(types_[i], &plan->columns[i].type));
    }
    int first, end;
    TF_RETURN_IF_ERROR(InputRange("element", &first, &end));
    Tensors viewed;
    return components_.ToBatch(*plan, InputsFrom(context, first), batch,
                               &viewed);
  }

  tf::DataTypeVector types_;
  int64_t scale_ = 1;

 private:
  ComponentAttributes components_;
};

class RollingKernel : public RowsKernel {
 public:
  explicit RollingKernel(tf::OpKernelConstruction* context)
      : RowsKernel(context) {
    OP_REQUIRES_OK(context, attributes_.Read(context));
    OP_REQUIRES_OK(context, context->GetAttr("asking_scale", &asking_scale_));
    OP_REQUIRES_OK(context,
                   context->GetAttr("num_asking_columns", &num_asking_));
    const int64_t last = attributes_.column_names.size() - 1;
    OP_REQUIRES_OK(context,
                   CheckRange("num_asking_columns", num_asking_, 0, last));
    for (const Integers* list :
         {&attributes_.key_columns, &attributes_.value_columns,
          &attributes_.weight_columns, &attributes_.order_columns,
          &attributes_.partner_columns}) {
      OP_REQUIRES_OK(context, CheckEach("a column of the events", *list, -1,
                                        last - num_asking_));
    }
  }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    AggregatePlan plan, asking_plan;
    Window window;
    Batch batch, asking_batch;
    TF_RETURN_IF_ERROR(
        ReadDefinition(context, attributes_, types_, &plan, &window));
    TF_RETURN_IF_ERROR(ReadRows(context, &plan, &batch));
    if (num_asking_ > 0) {
      asking_plan = PlanOfAsking(TakeAsking(plan.columns));
      asking_batch.columns = TakeAsking(batch.columns);
    }
    const TimedRows events = {plan, batch, scale_};
    const TimedRows others = {asking_plan, asking_batch, asking_scale_};
    const TimedRows& asking = num_asking_ > 0 ? others : events;
    const Workers workers = WorkersOf(*context->device());
    TF_RETURN_IF_ERROR(FromCore(events.Check(workers)));
    if (num_asking_ > 0) TF_RETURN_IF_ERROR(FromCore(asking.Check(workers)));
    std::vector<RollingOutput> outputs;
    TF_RETURN_IF_ERROR(Allocate(context, events, asking.size(), &outputs));
    return FromCore(Roll(events, asking, window, outputs, workers));
  }

  template <typename T>
  std::vector<T> TakeAsking(std::vector<T>& columns) const {
    std::vector<T> taken(columns.end() - num_asking_, columns.end());
    columns.erase(columns.end() - num_asking_, columns.end());
    return taken;
  }

  static absl::Status Allocate(tf::OpKernelContext* context,
                               const TimedRows& events, size_t rows,
                               std::vector<RollingOutput>* allocated) {
    std::vector<ResultKind> kinds;
    TF_RETURN_IF_ERROR(FromCore(CheckRollingPlan(events.plan, &kinds)));
    Outputs outputs(context);
    for (const auto& [type, size, may_be_missing] : kinds) {
      RollingOutput& out = allocated->emplace_back();
      if (size) {
        TF_RETURN_IF_ERROR(outputs.Allocate(type, rows, &out.values));
        TF_RETURN_IF_ERROR(outputs.Allocate(
            ColumnType::kBool, may_be_missing ? rows : 0, &out.missing));
      } else {
        TF_RETURN_IF_ERROR(
            outputs.Allocate(ColumnType::kInt64, 2 * rows, &out.values));
        TF_RETURN_IF_ERROR(
            outputs.Allocate(ColumnType::kInt64, events.size(), &out.events));
      }
    }
    return outputs.CheckComplete();
  }

  PlanAttributes attributes_;
  int64_t asking_scale_ = 1, num_asking_ = 0;
};

struct StateResource : SharedResource {
  explicit StateResource(const RollingState::Definition& definition)
      : SharedResource("RollingState", "state"), state(definition) {}

  // A shared_mutex alone lets a stream of lookups keep an update waiting.
  template <typename Lock>
  Lock Acquire() {
    const std::lock_guard in_turn(queue);
    return Lock(mutex);
  }

  std::mutex queue;
  std::shared_mutex mutex;
  RollingState state;
};

using Reading = std::shared_lock<std::shared_mutex>;
using Writing = std::unique_lock<std::shared_mutex>;

// A kernel that holds a lock on the state in input 0 while it runs.
template <typename Lock, typename Base = Kernel>
class StateKernel : public Base {
 public:
  using Base::Base;

 private:
  virtual absl::Status RunOn(tf::OpKernelContext* context,
                             RollingState& state) = 0;

  absl::Status Run(tf::OpKernelContext* context) final {
    tf::core::RefCountPtr<StateResource> resource;
    TF_RETURN_IF_ERROR(FindResource(context, 0, &resource));
    const Lock lock = resource->Acquire<Lock>();
    return RunOn(context, resource->state);
  }
};

class CreateKernel : public Kernel {
 public:
  explicit CreateKernel(tf::OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, attributes_.Read(context));
    OP_REQUIRES_OK(context, context->GetAttr("description", &description_));
    OP_REQUIRES_OK(context, context->GetAttr("shared_name", &shared_name_));
  }

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    RollingState::Definition definition = {{}, {}, description_};
    const tf::DataTypeVector any_types(attributes_.column_names.size(),
                                       tf::DT_DOUBLE);
    TF_RETURN_IF_ERROR(ReadDefinition(context, attributes_, any_types,
                                      &definition.plan, &definition.window));
    TF_RETURN_IF_ERROR(FromCore(definition.Check()));
    return OutputHandle<StateResource>(context, shared_name_, definition);
  }

  PlanAttributes attributes_;
  std::string description_, shared_name_;
};

class UpdateKernel : public StateKernel<Writing, RowsKernel> {
 public:
  using StateKernel::StateKernel;

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     RollingState& state) override {
    AggregatePlan plan = state.plan();
    Batch batch;
    TF_RETURN_IF_ERROR(ReadRows(context, &plan, &batch));
    return FromCore(state.Update({plan, batch, scale_}));
  }
};

class LookupKernel : public StateKernel<Reading, RowsKernel> {
 public:
  explicit LookupKernel(tf::OpKernelConstruction* context)
      : StateKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("column_names", &names_));
  }

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     RollingState& state) override {
    std::vector<AggregatePlan::Input> columns;
    for (const std::string& name : names_) columns.push_back({name, {}});
    AggregatePlan plan = PlanOfAsking(std::move(columns));
    Batch batch;
    TF_RETURN_IF_ERROR(ReadRows(context, &plan, &batch));
    const TimedRows asking = {plan, batch, scale_};

    // The lists come last, as their sizes are known only afterwards.
    Outputs outputs(context);
    std::vector<Answers> answers(state.plan().statistics.size());
    for (size_t i = 0; i < answers.size(); ++i) {
      if (const std::optional<ColumnType> type = state.ResultType(i)) {
        TF_RETURN_IF_ERROR(
            outputs.Allocate(*type, asking.size(), &answers[i].values));
      }
    }
    TF_RETURN_IF_ERROR(FromCore(state.Lookup(asking, answers)));
    for (size_t i = 0; i < answers.size(); ++i) {
      if (state.ResultType(i)) continue;
      const size_t column = *state.plan().statistics[i].values;
      TF_RETURN_IF_ERROR(
          WriteList(state.plan().columns[column].name, answers[i], outputs));
    }
    return outputs.CheckComplete();
  }

  static absl::Status WriteList(const std::string& name, const Answers& list,
                                Outputs& outputs) {
    ColumnType type;
    void* values = nullptr;
    int64_t* splits = nullptr;
    TF_RETURN_IF_ERROR(outputs.NextType(&type));
    TF_RETURN_IF_ERROR(outputs.Allocate(type, list.items.size(), &values));
    TF_RETURN_IF_ERROR(
        outputs.Allocate(ColumnType::kInt64, list.ends.size() + 1, &splits));
    splits[0] = 0;
    std::copy(list.ends.begin(), list.ends.end(), splits + 1);
    for (size_t i = 0; i < list.items.size(); ++i) {
      const auto* text = std::get_if<SharedString>(list.items[i]);
      if (text && type == ColumnType::kString) {
        StoreString(**text, static_cast<tf::tstring*>(values) + i);
        continue;
      }
      TF_RETURN_IF_ERROR(FromCore(StoreNumber(*list.items[i], type, values, i),
                                  "the list of '", name, "': "));
    }
    return absl::OkStatus();
  }

  std::vector<std::string> names_;
};

class ForgetKernel : public StateKernel<Writing> {
 public:
  explicit ForgetKernel(tf::OpKernelConstruction* context)
      : StateKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("time_scale", &clock_.scale));
    OP_REQUIRES_OK(context, ToColumnType(context->input_type(1), &clock_.type));
  }

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     RollingState& state) override {
    const tf::Tensor& before = context->input(1);
    const Column column = ViewColumn(before, clock_.type);
    const Selection only = Selection::Run(0, 1);
    bool is_unfit = before.dims() != 0;
    if (!is_unfit) FindNulls(column, only, &is_unfit);
    if (is_unfit) {
      return InvalidArgument("before must be one time, got ",
                             before.DebugString());
    }
    int64_t word;
    state.Forget(clock_.TimeOf(*ToWorkingForm(column, only, &word)));
    return absl::OkStatus();
  }

  Clock clock_ = {};
};

class TypesKernel : public StateKernel<Reading> {
 public:
  using StateKernel::StateKernel;

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     RollingState& state) override {
    std::vector<int32_t> types;
    for (const std::optional<ColumnType>& type : state.types()) {
      types.push_back(type ? ToDataType(*type) : tf::DT_INVALID);
    }
    return WriteVector(context, 0, types);
  }
};

absl::Status WriteString(tf::OpKernelContext* context, std::string_view text) {
  Span<tf::tstring> out;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {}, &out));
  StoreString(text, out.data());
  return absl::OkStatus();
}

class SerializeKernel : public StateKernel<Reading> {
 public:
  using StateKernel::StateKernel;

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     RollingState& state) override {
    return WriteString(context, state.Serialize());
  }
};

// Reads the input without a copy, which could fail unnoticed.
absl::Status ViewString(const tf::Tensor& tensor, std::string_view* text) {
  if (tensor.dims() != 0) {
    return InvalidArgument("serialized must be a scalar, got shape ",
                           tensor.shape().DebugString());
  }
  *text = Elements<tf::tstring>(tensor)[0];
  return absl::OkStatus();
}

class RestoreKernel : public StateKernel<Writing> {
 public:
  using StateKernel::StateKernel;

 private:
  absl::Status RunOn(tf::OpKernelContext* context,
                     RollingState& state) override {
    std::string_view bytes;
    TF_RETURN_IF_ERROR(ViewString(context->input(1), &bytes));
    return FromCore(state.Restore(bytes));
  }
};

class DescriptionKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    std::string_view bytes;
    std::string text;
    TF_RETURN_IF_ERROR(ViewString(context->input(0), &bytes));
    TF_RETURN_IF_ERROR(FromCore(RollingState::ReadDescription(bytes, &text)));
    return WriteString(context, text);
  }
};

TFCO_REGISTER_KERNEL("Rolling", RollingKernel);
TFCO_REGISTER_KERNEL("RollingStateCreate", CreateKernel);
TFCO_REGISTER_KERNEL("RollingStateUnshare", UnshareKernel<StateResource>);
TFCO_REGISTER_KERNEL("RollingStateUpdate", UpdateKernel);
TFCO_REGISTER_KERNEL("RollingStateLookup", LookupKernel);
TFCO_REGISTER_KERNEL("RollingStateForget", ForgetKernel);
TFCO_REGISTER_KERNEL("RollingStateTypes", TypesKernel);
TFCO_REGISTER_KERNEL("RollingStateSerialize", SerializeKernel);
TFCO_REGISTER_KERNEL("RollingStateRestore", RestoreKernel);
TFCO_REGISTER_KERNEL("RollingStateDescription", DescriptionKernel);

}  // namespace
}  // namespace tfco
