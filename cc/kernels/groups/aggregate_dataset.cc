// AggregateDataset: built-in statistics by group, an element for each group.

#include <algorithm>
#include <numeric>
#include <optional>

#include "cc/kernels/groups/grouping_dataset.h"
#include "cc/kernels/groups/tensor_aggregator.h"
#include "tensorflow/core/framework/device.h"

namespace tfco {
namespace {

// The op's attributes and parameters, and what follows from them.
struct Settings {
  // A part of the key, or a statistic of the plan.
  struct Output {
    bool is_key;
    size_t index;
    std::optional<tf::TensorShape> shape;  // Else a vector of any length.
  };

  absl::Status Read(tf::OpKernelConstruction* context) {
    TF_RETURN_IF_ERROR(declared.Read(context));
    TF_RETURN_IF_ERROR(attributes.Read(context));
    TF_RETURN_IF_ERROR(CheckOneForEach("statistics",
                                       attributes.statistics.size(),
                                       declared.types.size(), "outputs"));
    return components.Read(context);
  }

  absl::Status Resolve(const tf::DataTypeVector& input_types) {
    const int64_t last = input_types.size() - 1;
    TF_RETURN_IF_ERROR(CheckEach("components", components.components, 0, last));
    tf::DataTypeVector column_types;
    for (const int64_t component : components.components) {
      column_types.push_back(input_types[component]);
    }
    TF_RETURN_IF_ERROR(attributes.ToPlan(column_types, parameters, &plan));
    std::unique_ptr<Aggregator> aggregator;
    TF_RETURN_IF_ERROR(FromCore(Aggregator::Create(plan, &aggregator)));
    size_t statistic = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (attributes.statistics[i] != "key") {
        TF_RETURN_IF_ERROR(
            AddOutput({false, statistic, {}}, aggregator->KindOf(statistic)));
        ++statistic;
        continue;
      }
      const int64_t column = attributes.value_columns[i];
      const size_t part =
          std::find(plan.keys.begin(), plan.keys.end(), column) -
          plan.keys.begin();
      if (part == plan.keys.size()) {
        return InvalidArgument("value_columns[", i, "] is ", column,
                               ", which is not among key_columns");
      }
      TF_RETURN_IF_ERROR(
          AddOutput({true, part, {}}, {plan.columns[column].type, 1}));
    }
    return absl::OkStatus();
  }

  absl::Status AddOutput(Output output, const ResultKind& kind) {
    const size_t i = outputs.size();
    const tf::PartialTensorShape& shape = declared.shapes[i];
    if (kind.size && !shape.AsTensorShape(&output.shape.emplace())) {
      return InvalidArgument("the shape of output ", i, " must be known, got ",
                             shape.DebugString());
    }
    if (declared.types[i] != ToDataType(kind.type) ||
        (kind.size ? static_cast<size_t>(shape.num_elements()) != kind.size
                   : !shape.IsIdenticalTo(tf::PartialTensorShape({-1})))) {
      return InvalidArgument("output ", i, " cannot be ",
                             tf::DataTypeString(declared.types[i]),
                             shape.DebugString());
    }
    outputs.push_back(std::move(output));
    return absl::OkStatus();
  }

  GroupingDataset::Outputs declared;
  PlanAttributes attributes;
  ComponentAttributes components;
  Tensors parameters;
  AggregatePlan plan;
  std::vector<Output> outputs;
};

class AggregatingGrouper : public Grouper {
 public:
  explicit AggregatingGrouper(const Settings& settings) : settings_(settings) {}

  absl::Status Initialize(IteratorContext* context) {
    return aggregator_.Initialize(settings_.plan, *context->flr()->device());
  }

  absl::Status Add(IteratorContext*, Tensors element) override {
    return aggregator_.Add(settings_.components, std::move(element));
  }

  bool Broken() const override { return !aggregator_.core().CheckWhole().ok(); }

  void EndInput() override { input_ended_ = true; }

  bool Ready() const override {
    return waiting_ ? !waiting_->empty() : input_ended_;
  }

  absl::Status Next(IteratorContext*, Tensors* out) override {
    if (!waiting_) {
      TF_RETURN_IF_ERROR(aggregator_.Flush());
      waiting_ = aggregator_.core()->table().Sorted();
      std::reverse(waiting_->begin(), waiting_->end());
      return absl::OkStatus();
    }
    const GroupId group = waiting_->back();
    waiting_->pop_back();
    const absl::Status status = Results(group, out);
    aggregator_.core()->Release(group);
    return status;
  }

  absl::Status Write(StateWriter* writer) override {
    TF_RETURN_IF_ERROR(aggregator_.Flush());
    const Aggregator& core = *aggregator_.core();
    std::vector<GroupId> all(waiting_ ? 0 : core.table().size());
    std::iota(all.begin(), all.end(), 0);
    WriteAggregateFields(aggregator_.row_count(), core,
                         waiting_ ? *waiting_ : all, writer->fields());
    return absl::OkStatus();
  }

  absl::Status Read(StateReader* reader) override {
    uint64_t groups;
    TF_RETURN_IF_ERROR(FromCore(ReadAggregateFields(
        reader->fields(), reader->layout(), &aggregator_.row_count(),
        aggregator_.core().get(), &groups)));
    // Without keys a table always has a group, even if that was emitted.
    if (groups == 0 && settings_.plan.keys.empty()) waiting_.emplace();
    return absl::OkStatus();
  }

 private:
  absl::Status Results(GroupId group, Tensors* out) const {
    const Aggregator& core = aggregator_.core();
    out->reserve(settings_.outputs.size());
    for (const auto& [is_key, index, shape] : settings_.outputs) {
      const tf::DataType dtype = settings_.declared.types[out->size()];
      if (shape) {
        out->emplace_back(dtype, *shape);
      } else {
        const int64_t size = core.ResultSize(index, group);
        out->emplace_back(dtype, tf::TensorShape({size}));
      }
      tf::Tensor* const tensor = &out->back();
      if (!tensor->IsInitialized()) {
        return OutOfMemory();
      }
      if (is_key) {
        const AggregatePlan& plan = settings_.plan;
        StoreKeyPart(core.table().Key(group, index),
                     plan.columns[plan.keys[index]].type, tensor);
      } else {
        TF_RETURN_IF_ERROR(aggregator_.CheckNoneMissing(index, group));
        TF_RETURN_IF_ERROR(
            aggregator_.StoreResults(index, {&group, 1}, tensor));
      }
    }
    return absl::OkStatus();
  }

  const Settings& settings_;
  TensorAggregator aggregator_;
  bool input_ended_ = false;
  // The groups yet to be emitted, once they are sorted. The next is last.
  std::optional<std::vector<GroupId>> waiting_;
};

class AggregateDataset : public GroupingDataset {
 public:
  AggregateDataset(tf::OpKernelContext* context, const DatasetBase* input,
                   Settings settings)
      : GroupingDataset(context, "TfcoAggregate", input, settings.declared),
        settings_(std::move(settings)) {}

  absl::Status MakeGrouper(IteratorContext* context,
                           std::unique_ptr<Grouper>* grouper) const override {
    auto made = std::make_unique<AggregatingGrouper>(settings_);
    TF_RETURN_IF_ERROR(made->Initialize(context));
    *grouper = std::move(made);
    return absl::OkStatus();
  }

  std::string Signature() const override { return settings_.plan.Signature(); }

 private:
  absl::Status AsGraphDefInternal(tf::data::SerializationContext* context,
                                  DatasetGraphDefBuilder* builder,
                                  tf::Node** node) const override {
    GraphNode self;
    std::vector<tf::Node*>& parameters = self.input_lists.emplace_back();
    for (const tf::Tensor& tensor : settings_.parameters) {
      TF_RETURN_IF_ERROR(
          builder->AddTensor(tensor, &parameters.emplace_back()));
    }
    self.SetEach(settings_.attributes);
    self.SetEach(settings_.components);
    return AddToGraph(context, builder, self, node);
  }

  const Settings settings_;
};

class AggregateDatasetKernel : public tf::data::UnaryDatasetOpKernel {
 public:
  explicit AggregateDatasetKernel(tf::OpKernelConstruction* context)
      : UnaryDatasetOpKernel(context) {
    OP_REQUIRES_OK(context, unresolved_.Read(context));
  }

 private:
  void MakeDataset(tf::OpKernelContext* context, tf::data::DatasetBase* input,
                   tf::data::DatasetBase** output) override {
    OP_REQUIRES_OK(
        context, CatchOutOfMemory([&] {
          Settings settings = unresolved_;
          for (int i = 1; i < context->num_inputs(); ++i) {
            settings.parameters.push_back(context->input(i));
          }
          TF_RETURN_IF_ERROR(settings.Resolve(input->output_dtypes()));
          *output = new AggregateDataset(context, input, std::move(settings));
          return absl::OkStatus();
        }));
  }

  Settings unresolved_;
};

TFCO_REGISTER_KERNEL("AggregateDataset", AggregateDatasetKernel);

}  // namespace
}  // namespace tfco
