// AggregatorFeedDataset: a whole pass into an AggregatorResource, with no call
// from Python and no copy for an element.

#include <chrono>

#include "cc/kernels/groups/aggregator_resource.h"
#include "cc/kernels/groups/grouping_dataset.h"
#include "tensorflow/core/graph/graph.h"

namespace tfco {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kReportEvery(50);

class FeedingGrouper : public Grouper {
 public:
  FeedingGrouper(AggregatorResource& resource,
                 const ComponentAttributes& components)
      : resource_(resource), components_(components) {}

  absl::Status Add(IteratorContext*, Tensors element) override {
    ++elements_;
    const std::lock_guard lock(resource_.mutex);
    return resource_.aggregator.Add(components_, std::move(element));
  }

  void EndInput() override {
    input_ended_ = true;
    next_report_ = Clock::time_point::min();
  }

  bool Ready() const override { return Clock::now() >= next_report_; }

  absl::Status Next(IteratorContext*, Tensors* out) override {
    next_report_ =
        input_ended_ ? Clock::time_point::max() : Clock::now() + kReportEvery;
    out->emplace_back(elements_);
    return absl::OkStatus();
  }

  absl::Status Write(StateWriter*) override { return NoCheckpoints(); }
  absl::Status Read(StateReader*) override { return NoCheckpoints(); }

 private:
  static absl::Status NoCheckpoints() {
    return absl::UnimplementedError("its groups are outside the iterator");
  }

  AggregatorResource& resource_;
  const ComponentAttributes& components_;
  int64_t elements_ = 0;
  bool input_ended_ = false;
  Clock::time_point next_report_ = Clock::now() + kReportEvery;
};

class FeedDataset : public GroupingDataset {
 public:
  FeedDataset(tf::OpKernelContext* context, const DatasetBase* input,
              ComponentAttributes components,
              tf::core::RefCountPtr<AggregatorResource> resource)
      : GroupingDataset(context, "TfcoAggregatorFeed", input,
                        {{tf::DT_INT64}, {tf::TensorShape()}}),
        components_(std::move(components)),
        handle_(context->input(1)),
        resource_(std::move(resource)) {}

  absl::Status MakeGrouper(IteratorContext*,
                           std::unique_ptr<Grouper>* grouper) const override {
    *grouper = std::make_unique<FeedingGrouper>(*resource_, components_);
    return absl::OkStatus();
  }

  std::string Signature() const override { return resource_->plan.Signature(); }

 private:
  absl::Status AsGraphDefInternal(tf::data::SerializationContext* context,
                                  DatasetGraphDefBuilder* builder,
                                  tf::Node** node) const override {
    if (!context->is_graph_rewrite()) {
      return absl::UnimplementedError("an aggregator cannot leave its process");
    }
    GraphNode self;
    TF_RETURN_IF_ERROR(
        builder->AddPlaceholder(handle_, &self.inputs.emplace_back()));
    context->input_list()->emplace_back(self.inputs[0]->name(), handle_);
    self.SetEach(components_);
    return AddToGraph(context, builder, self, node);
  }

  const ComponentAttributes components_;
  const tf::Tensor handle_;
  const tf::core::RefCountPtr<AggregatorResource> resource_;
};

class FeedDatasetKernel : public tf::data::UnaryDatasetOpKernel {
 public:
  explicit FeedDatasetKernel(tf::OpKernelConstruction* context)
      : UnaryDatasetOpKernel(context) {
    OP_REQUIRES_OK(context, components_.Read(context));
  }

 private:
  void MakeDataset(tf::OpKernelContext* context, tf::data::DatasetBase* input,
                   tf::data::DatasetBase** output) override {
    tf::core::RefCountPtr<AggregatorResource> resource;
    OP_REQUIRES_OK(context, FindResource(context, 1, &resource));
    *output = new FeedDataset(context, input, components_, std::move(resource));
  }

  ComponentAttributes components_;
};

TFCO_REGISTER_KERNEL("AggregatorFeedDataset", FeedDatasetKernel);

}  // namespace
}  // namespace tfco
