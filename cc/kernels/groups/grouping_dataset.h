// What the datasets that group their input share: their place in a pipeline and
// in a graph. Each adds a Grouper.

#ifndef TFCO_CC_KERNELS_GROUPS_GROUPING_DATASET_H_
#define TFCO_CC_KERNELS_GROUPS_GROUPING_DATASET_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "cc/kernels/groups/grouper.h"
#include "tensorflow/core/framework/dataset.h"

namespace tfco {

class GroupingDataset : public tf::data::DatasetBase {
 public:
  struct Outputs {
    absl::Status Read(tf::OpKernelConstruction* context);

    tf::DataTypeVector types;
    Shapes shapes;
  };

  // `name` is part of the keys of a checkpoint, so it can never change.
  GroupingDataset(tf::OpKernelContext* context, std::string name,
                  const DatasetBase* input, Outputs outputs);

  const DatasetBase& input() const { return *input_; }

  virtual absl::Status MakeGrouper(IteratorContext* context,
                                   std::unique_ptr<Grouper>* grouper) const = 0;

  // The settings that give a stored state its meaning. A checkpoint is restored
  // only where this text is the same, so its wording can never change.
  virtual std::string Signature() const = 0;

  // Fails if the dataset's own functions depend on state outside it.
  virtual absl::Status CheckOwnExternalState() const {
    return absl::OkStatus();
  }

  const tf::DataTypeVector& output_dtypes() const final {
    return outputs_.types;
  }
  const Shapes& output_shapes() const final { return outputs_.shapes; }
  std::string DebugString() const final { return name_; }
  absl::Status InputDatasets(
      std::vector<const DatasetBase*>* inputs) const final;
  absl::Status CheckExternalState() const final;

 protected:
  // What the op has besides its input dataset and the types of its output.
  struct GraphNode {
    template <typename T>
    void Set(std::string name, const T& value) {
      attributes.emplace_back(std::move(name), tf::AttrValue());
      tf::SetAttrValue(value, &attributes.back().second);
    }

    template <typename Attributes>
    void SetEach(const Attributes& all) {
      Attributes::ForEach(all, [this](const char* name, const auto& value) {
        Set(name, value);
      });
    }

    std::vector<tf::Node*> inputs;  // They come before the lists.
    std::vector<std::vector<tf::Node*>> input_lists;
    std::vector<std::pair<std::string, tf::AttrValue>> attributes;
  };

  absl::Status AddToGraph(tf::data::SerializationContext* context,
                          DatasetGraphDefBuilder* builder,
                          const GraphNode& self, tf::Node** node) const;

 private:
  std::unique_ptr<tf::data::IteratorBase> MakeIteratorInternal(
      const std::string& prefix) const final;

  const std::string name_;
  const tf::core::RefCountPtr<const DatasetBase> input_;
  const Outputs outputs_;
};

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_GROUPS_GROUPING_DATASET_H_
