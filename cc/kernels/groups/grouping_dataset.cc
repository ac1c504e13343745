#include "cc/kernels/groups/grouping_dataset.h"

#include "cc/kernels/groups/grouping_iterator.h"

namespace tfco {

absl::Status GroupingDataset::Outputs::Read(tf::OpKernelConstruction* context) {
  TF_RETURN_IF_ERROR(context->GetAttr("output_types", &types));
  TF_RETURN_IF_ERROR(context->GetAttr("output_shapes", &shapes));
  if (types.size() == shapes.size()) return absl::OkStatus();
  return InvalidArgument("output_types has ", types.size(),
                         " entries, but output_shapes has ", shapes.size());
}

GroupingDataset::GroupingDataset(tf::OpKernelContext* context, std::string name,
                                 const DatasetBase* input, Outputs outputs)
    : DatasetBase(tf::data::DatasetContext(context)),
      name_(std::move(name)),
      input_(input),
      outputs_(std::move(outputs)) {
  input->Ref();
}

absl::Status GroupingDataset::InputDatasets(
    std::vector<const DatasetBase*>* inputs) const {
  inputs->push_back(input_.get());
  return absl::OkStatus();
}

absl::Status GroupingDataset::CheckExternalState() const {
  TF_RETURN_IF_ERROR(CheckOwnExternalState());
  return input_->CheckExternalState();
}

absl::Status GroupingDataset::AddToGraph(
    tf::data::SerializationContext* context, DatasetGraphDefBuilder* builder,
    const GraphNode& self, tf::Node** node) const {
  tf::Node* input;
  TF_RETURN_IF_ERROR(builder->AddInputDataset(context, input_.get(), &input));
  std::vector<std::pair<size_t, tf::Node*>> singles = {{0, input}};
  for (tf::Node* single : self.inputs) {
    singles.emplace_back(singles.size(), single);
  }
  std::vector<std::pair<size_t, absl::Span<tf::Node* const>>> lists;
  for (const auto& list : self.input_lists) {
    lists.emplace_back(singles.size() + lists.size(), list);
  }
  return builder->AddDataset(this, singles, lists,
                             {self.attributes.begin(), self.attributes.end()},
                             node);
}

std::unique_ptr<tf::data::IteratorBase> GroupingDataset::MakeIteratorInternal(
    const std::string& prefix) const {
  return MakeGroupingIterator(this, absl::StrCat(prefix, "::", name_));
}

}  // namespace tfco
