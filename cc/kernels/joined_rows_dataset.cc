// JoinedRowsDataset, which cc/ops/support_ops.cc describes.

#include <chrono>
#include <cstring>
#include <mutex>
#include <optional>
#include <vector>

#include "cc/kernels/borrowed.h"
#include "cc/kernels/kernel.h"
#include "tensorflow/core/framework/dataset.h"

namespace tfco {
namespace {

using Tensors = std::vector<tf::Tensor>;
using tf::data::IteratorContext;

// A batch is closed at the first of these. Python sees Ctrl-C between batches.
constexpr int64_t kEnoughRows = 1 << 16;
constexpr size_t kEnoughBytes = 8 << 20;
constexpr size_t kEnoughTensors = 1 << 14;
constexpr std::chrono::milliseconds kEnoughTime(100);

// The length that all components share, where scalars have length 1.
std::optional<int64_t> CountRows(const Tensors& element) {
  const tf::Tensor& first = element[0];
  for (const tf::Tensor& tensor : element) {
    if ((tensor.dims() == 0) != (first.dims() == 0) ||
        (tensor.dims() > 0 && tensor.dim_size(0) != first.dim_size(0))) {
      return std::nullopt;
    }
  }
  return first.dims() == 0 ? 1 : first.dim_size(0);
}

bool HaveSameRowShape(const tf::Tensor& a, const tf::Tensor& b) {
  if (a.dims() != b.dims()) return false;
  for (int axis = 1; axis < a.dims(); ++axis) {
    if (a.dim_size(axis) != b.dim_size(axis)) return false;
  }
  return true;
}

// Elements that wait to be joined.
class PendingElements {
 public:
  bool empty() const { return elements_.empty(); }
  int64_t size() const { return elements_.size(); }
  bool full() const {
    return !rows_ || *rows_ >= kEnoughRows || bytes_ >= kEnoughBytes ||
           elements_.size() * elements_[0].size() >= kEnoughTensors;
  }

  // Takes `element` unless it does not fit the others.
  bool TryAdd(Tensors* element) {
    const std::optional<int64_t> rows = CountRows(*element);
    if (!empty() && !(rows && *rows < kEnoughRows &&
                      std::equal(element->begin(), element->end(),
                                 elements_[0].begin(), HaveSameRowShape))) {
      return false;
    }
    rows_ = rows ? std::optional(*rows_ + *rows) : std::nullopt;
    for (const tf::Tensor& tensor : *element) bytes_ += tensor.TotalBytes();
    elements_.push_back(std::exchange(*element, {}));
    return true;
  }

  absl::Status Join(IteratorContext* context, Tensors* out) {
    if (!rows_ || (elements_.size() == 1 && elements_[0][0].dims() > 0)) {
      *out = std::move(elements_[0]);
      return absl::OkStatus();
    }
    for (const tf::Tensor& first : elements_[0]) {
      tf::TensorShape shape = first.shape();
      if (shape.dims() > 0) shape.RemoveDim(0);
      TF_RETURN_IF_ERROR(shape.InsertDimWithStatus(0, *rows_));
      tf::Tensor joined(context->allocator({}), first.dtype(), shape);
      if (!joined.IsInitialized()) return OutOfMemory();
      if (first.dtype() == tf::DT_STRING) {
        CopyComponent(out->size(), MutableElements<tf::tstring>(&joined).data(),
                      1);
      } else {
        CopyComponent(out->size(), static_cast<char*>(joined.data()),
                      tf::DataTypeSize(first.dtype()));
      }
      out->push_back(std::move(joined));
    }
    return absl::OkStatus();
  }

 private:
  template <typename Unit>
  void CopyComponent(size_t index, Unit* out, size_t units_per_value) const {
    for (const Tensors& element : elements_) {
      out = std::copy_n(static_cast<const Unit*>(element[index].data()),
                        element[index].NumElements() * units_per_value, out);
    }
  }

  std::vector<Tensors> elements_;
  // Not set for an element whose components differ in length. It stays alone.
  std::optional<int64_t> rows_ = 0;
  size_t bytes_ = 0;
};

struct Settings {
  std::vector<int64_t> components;
  tf::DataTypeVector types;
  std::vector<tf::PartialTensorShape> shapes;
};

class JoinedRowsDataset : public tf::data::DatasetBase {
 public:
  JoinedRowsDataset(tf::OpKernelContext* context, const DatasetBase* input,
                    Settings settings)
      : DatasetBase(tf::data::DatasetContext(context)),
        input_(input),
        settings_(std::move(settings)) {
    input->Ref();
  }

  const tf::DataTypeVector& output_dtypes() const override {
    return settings_.types;
  }
  const std::vector<tf::PartialTensorShape>& output_shapes() const override {
    return settings_.shapes;
  }
  std::string DebugString() const override { return "TfcoJoinedRows"; }
  absl::Status CheckExternalState() const override {
    return input_->CheckExternalState();
  }
  absl::Status InputDatasets(
      std::vector<const DatasetBase*>* inputs) const override {
    inputs->push_back(input_.get());
    return absl::OkStatus();
  }

 private:
  class Iterator : public tf::data::DatasetIterator<JoinedRowsDataset> {
   public:
    using DatasetIterator::DatasetIterator;

    absl::Status Initialize(IteratorContext* context) override {
      return dataset()->input_->MakeIterator(context, this, prefix(), &input_);
    }

   private:
    absl::Status GetNextInternal(IteratorContext* context, Tensors* out,
                                 bool* end_of_sequence) override {
      const std::lock_guard lock(mutex_);
      return CatchOutOfMemory([&] {
        const auto deadline = std::chrono::steady_clock::now() + kEnoughTime;
        PendingElements batch;
        do {
          if (next_.empty()) TF_RETURN_IF_ERROR(ReadNext(context));
        } while (!next_.empty() && batch.TryAdd(&next_) && !batch.full() &&
                 std::chrono::steady_clock::now() < deadline);
        *end_of_sequence = batch.empty();
        if (batch.empty()) return absl::OkStatus();
        TF_RETURN_IF_ERROR(batch.Join(context, out));
        out->emplace_back(batch.size());
        return absl::OkStatus();
      });
    }

    // Leaves `next_` empty at the end of the input.
    absl::Status ReadNext(IteratorContext* context) {
      Tensors element;
      if (!ended_) {
        TF_RETURN_IF_ERROR(input_->GetNext(context, &element, &ended_));
      }
      if (ended_) return absl::OkStatus();
      const Settings& settings = dataset()->settings_;
      Tensors picked;
      picked.reserve(settings.components.size());
      for (const size_t component : settings.components) {
        const tf::DataType type = settings.types[picked.size()];
        if (component >= element.size() || element[component].dtype() != type ||
            !(type == tf::DT_STRING || tf::DataTypeCanUseMemcpy(type))) {
          return InvalidArgument("component ", component,
                                 " is not a plain tensor of ",
                                 tf::DataTypeString(type));
        }
        CopyIfBorrowed(&picked.emplace_back(element[component]));
      }
      next_ = std::move(picked);
      return absl::OkStatus();
    }

    absl::Status SaveInternal(tf::data::SerializationContext*,
                              tf::data::IteratorStateWriter*) override {
      return absl::UnimplementedError("joined rows have no checkpoints");
    }
    absl::Status RestoreInternal(IteratorContext*,
                                 tf::data::IteratorStateReader*) override {
      return SaveInternal(nullptr, nullptr);
    }

    std::mutex mutex_;
    std::unique_ptr<IteratorBase> input_;
    bool ended_ = false;
    Tensors next_;
  };

  std::unique_ptr<tf::data::IteratorBase> MakeIteratorInternal(
      const std::string& prefix) const override {
    return std::make_unique<Iterator>(
        Iterator::Params{this, absl::StrCat(prefix, "::", DebugString())});
  }

  absl::Status AsGraphDefInternal(tf::data::SerializationContext* context,
                                  DatasetGraphDefBuilder* builder,
                                  tf::Node** node) const override {
    tf::Node* input;
    TF_RETURN_IF_ERROR(builder->AddInputDataset(context, input_.get(), &input));
    tf::AttrValue components;
    builder->BuildAttrValue(settings_.components, &components);
    return builder->AddDataset(this, {input}, {{"components", components}},
                               node);
  }

  const tf::core::RefCountPtr<const DatasetBase> input_;
  const Settings settings_;
};

class JoinedRowsKernel : public tf::data::UnaryDatasetOpKernel {
 public:
  explicit JoinedRowsKernel(tf::OpKernelConstruction* context)
      : UnaryDatasetOpKernel(context) {
    OP_REQUIRES_OK(context,
                   context->GetAttr("components", &settings_.components));
    OP_REQUIRES_OK(context, context->GetAttr("output_types", &settings_.types));
    OP_REQUIRES_OK(context,
                   context->GetAttr("output_shapes", &settings_.shapes));
    const size_t count = settings_.components.size() + 1;
    OP_REQUIRES(
        context,
        settings_.types.size() == count && settings_.shapes.size() == count,
        InvalidArgument("output_types and output_shapes need ", count,
                        " entries each, got ", settings_.types.size(), " and ",
                        settings_.shapes.size()));
  }

 private:
  void MakeDataset(tf::OpKernelContext* context, tf::data::DatasetBase* input,
                   tf::data::DatasetBase** output) override {
    *output = new JoinedRowsDataset(context, input, settings_);
  }

  Settings settings_;
};

TFCO_REGISTER_KERNEL("JoinedRowsDataset", JoinedRowsKernel);

}  // namespace
}  // namespace tfco
