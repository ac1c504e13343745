#include "cc/kernels/reducer/row_reader.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/tensor_util.h"
#include "tensorflow/core/graph/graph_def_builder.h"

namespace tfco {
namespace {

using tf::data::DatasetBase;

constexpr std::string_view kSlices = "TensorSliceDataset";
constexpr std::string_view kUnbatch = "UnbatchDataset";
constexpr std::string_view kFilter = "FilterDataset";
constexpr std::string_view kMap = "MapDataset";
// By default, TensorFlow rewrites every stateless map to this.
constexpr std::string_view kParallelMap = "ParallelMapDatasetV2";

bool HasFunction(const DatasetBase& dataset) {
  const std::string& type = dataset.type_string();
  return type == kMap || type == kParallelMap || type == kFilter;
}

bool HasNothingToTune(const DatasetBase& dataset) {
  const std::string& type = dataset.type_string();
  return type == "RangeDataset" || type == "CSVDatasetV2";
}

// TensorFlow's datasets show their tensors and functions only as a graph. In
// the form that its own rewrites use, no tensor is copied.
class DatasetGraph {
 public:
  // Returns the dataset's node, or null.
  const tf::Node* Add(const DatasetBase& dataset, IteratorContext* context) {
    std::vector<std::pair<std::string, tf::Tensor>> fed;
    tf::data::SerializationContext::Params params;
    params.is_graph_rewrite = true;
    params.input_list = &fed;
    params.external_state_policy = tf::data::ExternalStatePolicy::POLICY_IGNORE;
    params.resource_mgr = context->resource_mgr();
    tf::data::SerializationContext serialization(params);
    tf::Node* node;
    tf::GraphDef graph;
    if (!DatasetBase::DatasetGraphDefBuilder(&builder_)
             .AddInputDataset(&serialization, &dataset, &node)
             .ok() ||
        !builder_.ToGraphDef(&graph).ok() ||
        !library_.AddLibrary(std::move(*graph.mutable_library())).ok()) {
      return nullptr;
    }
    tensors_.insert(fed.begin(), fed.end());
    return node;
  }

  // The values of the inputs that the node's op calls `name`.
  absl::Status Inputs(const tf::Node& node, std::string_view name,
                      Tensors* tensors) const {
    tf::NameRangeMap ranges;
    TF_RETURN_IF_ERROR(
        tf::NameRangesForNode(node.def(), node.op_def(), &ranges, nullptr));
    for (auto [i, end] = ranges[name]; i < end; ++i) {
      const tf::Node* input;
      TF_RETURN_IF_ERROR(node.input_node(i, &input));
      const auto found = tensors_.find(input->name());
      if (found == tensors_.end()) return absl::NotFoundError(input->name());
      tensors->push_back(found->second);
    }
    return absl::OkStatus();
  }

  const tf::FunctionLibraryDefinition& library() const { return library_; }

 private:
  tf::GraphDefBuilder builder_;
  tf::FunctionLibraryDefinition library_{tf::OpRegistry::Global(),
                                         tf::FunctionDefLibrary()};
  absl::flat_hash_map<std::string, tf::Tensor> tensors_;
};

// Whether the function of a map or filter compiles, and would be run as
// group_by_reducer's are.
bool CompileStage(IteratorContext* context, const DatasetGraph& graph,
                  const tf::Node& node, UserFunction* function) {
  for (const char* name :
       {"preserve_cardinality", "use_inter_op_parallelism"}) {
    bool value = true;
    tf::TryGetNodeAttr(node.attrs(), name, &value);
    if (!value) return false;
  }
  const bool is_filter = node.type_string() == kFilter;
  const tf::NameAttrList* call;
  Tensors captured;
  return tf::GetNodeAttr(node.attrs(), is_filter ? "predicate" : "f", &call)
             .ok() &&
         graph.Inputs(node, "other_arguments", &captured).ok() &&
         function
             ->Compile(
                 context,
                 is_filter ? "the predicate of filter" : "the function of map",
                 {*call, graph.library(), captured})
             .ok() &&
         function->program() != nullptr && !function->program()->is_stateful;
}

absl::Status CountRows(const Tensors& batch, int64_t* count) {
  for (const tf::Tensor& tensor : batch) {
    if (tensor.dims() == 0 || tensor.dim_size(0) != batch[0].dim_size(0)) {
      return InvalidArgument(
          "unbatch needs the same batch size in each component, got shapes ",
          batch[0].shape().DebugString(), " and ",
          tensor.shape().DebugString());
    }
  }
  *count = batch.empty() ? 0 : batch[0].dim_size(0);
  return absl::OkStatus();
}

absl::Status FailedIn(const char* stage, const absl::Status& status) {
  // As in TensorFlow's map: a caller would take this code for the end.
  const bool looks_like_end = absl::IsOutOfRange(status);
  return absl::Status(
      looks_like_end ? absl::StatusCode::kInvalidArgument : status.code(),
      absl::StrCat("Error in the function passed to ", stage, ": ",
                   status.message()));
}

}  // namespace

absl::Status RowReader::Open(IteratorContext* context) {
  return TakeOver(context, std::nullopt);
}

absl::Status RowReader::TakeOver(IteratorContext* context,
                                 std::optional<size_t> depth) {
  const auto may_take = [&](const tf::Node* node) {
    return node != nullptr && node->type_string() == source_->type_string() &&
           depth != stages_.size();
  };
  const auto step_back = [this] {
    std::vector<const DatasetBase*> inputs;
    TF_RETURN_IF_ERROR(source_->InputDatasets(&inputs));
    source_ = inputs.at(0);
    return absl::OkStatus();
  };

  DatasetGraph graph;
  const std::string& last = source_->type_string();
  const bool is_known =
      HasFunction(*source_) || last == kSlices || last == kUnbatch;
  const tf::Node* node = is_known ? graph.Add(*source_, context) : nullptr;
  while (may_take(node) && HasFunction(*source_)) {
    Stage stage{source_->type_string() == kFilter, {}};
    if (!CompileStage(context, graph, *node, &stage.function)) break;
    const bool needs_threads = source_->type_string() == kParallelMap &&
                               !stage.function.program()->is_small;
    if (needs_threads && !depth) break;
    stages_.insert(stages_.begin(), std::move(stage));
    TF_RETURN_IF_ERROR(step_back());
    TF_RETURN_IF_ERROR(node->input_node(0, &node));
  }
  if (may_take(node) && node->type_string() == kUnbatch) {
    form_ = Form::kBatch;
    TF_RETURN_IF_ERROR(step_back());
  }
  // On the tf.data service, a split provider may say which slices to read.
  if (Tensors slices; form_ == Form::kRow && may_take(node) &&
                      node->type_string() == kSlices &&
                      context->split_providers().empty() &&
                      graph.Inputs(*node, "components", &slices).ok()) {
    form_ = Form::kSlices;
    source_ = nullptr;
    return Push(std::move(slices));
  }
  return absl::OkStatus();
}

std::unique_ptr<IteratorContext> RowReader::SourceContext(
    IteratorContext* context) const {
  IteratorContext::Params params(context);
  params.allocator_getter = [](tf::AllocatorAttributes) {
    return RowAllocator();
  };
  // Autotuning reads the clock twice for each element.
  if (HasNothingToTune(*source_)) params.model = nullptr;
  return std::make_unique<IteratorContext>(std::move(params));
}

absl::Status RowReader::Push(Tensors element) {
  int64_t count = 1;
  if (form_ != Form::kRow) {
    TF_RETURN_IF_ERROR(CountRows(element, &count));
    components_.clear();
    for (const tf::Tensor& batch : element) {
      tf::TensorShape shape = batch.shape();
      shape.RemoveDim(0);
      const size_t bytes =
          shape.num_elements() * tf::DataTypeSize(batch.dtype());
      components_.push_back(
          {IsRead(components_.size()), shape, bytes,
           batch.dims() == 1 && IsPlainNumber(batch.dtype())});
    }
  }
  element_ = std::move(element);
  position_ = 0;
  row_count_ = count;
  return absl::OkStatus();
}

bool RowReader::IsRead(size_t component) const {
  for (const Stage& stage : stages_) {
    if (stage.function.Reads(component)) return true;
    if (!stage.is_filter) return false;
  }
  return is_needed_(component);
}

absl::Status RowReader::Pop(IteratorContext* context, Values* row,
                            bool* is_kept) {
  *is_kept = false;
  row->resize(element_.size());
  for (size_t i = 0; i < element_.size(); ++i) {
    if (form_ == Form::kRow) {
      (*row)[i] = Value(std::move(element_[i]));
    } else if (components_[i].is_read) {
      Slice(i, &(*row)[i]);
    } else {
      (*row)[i].dtype = element_[i].dtype();
    }
  }
  if (++position_ == row_count_) element_.clear();

  for (Stage& stage : stages_) {
    const absl::Status status =
        stage.is_filter ? stage.function.Call(context, *row, &verdict_)
                        : stage.function.Consume(context, row);
    if (!status.ok()) {
      return FailedIn(stage.is_filter ? "filter" : "map", status);
    }
    if (!stage.is_filter) continue;
    if (verdict_.size() != 1 || verdict_[0].dtype != tf::DT_BOOL ||
        verdict_[0].size() != 1) {
      return InvalidArgument("the predicate of filter must give one bool");
    }
    if (!*static_cast<const bool*>(verdict_[0].data())) return absl::OkStatus();
  }
  *is_kept = true;
  return absl::OkStatus();
}

// As in TensorFlow, a row of from_tensor_slices is a view if it is aligned, and
// any other row is a copy. A map may write over a copy, which decides bits.
void RowReader::Slice(size_t index, Value* value) const {
  const tf::Tensor& batch = element_[index];
  const Component& component = components_[index];
  const size_t size = component.row_bytes;
  const char* const data = static_cast<char*>(batch.data()) + position_ * size;
  const bool is_view =
      form_ == Form::kSlices &&
      reinterpret_cast<uintptr_t>(data) % EIGEN_MAX_ALIGN_BYTES == 0;
  value->dtype = batch.dtype();
  value->is_scalar = component.is_scalar;
  value->holder = is_view ? Holder::kCaller : Holder::kNobody;
  if (component.is_scalar) {
    value->scalar = Scalar::Load(data, size);
    value->tensor.reset();
    return;
  }
  // Without a map, a copy does as well, and a short one costs less.
  constexpr size_t kShortRow = 1024;
  if (is_view && size > (stages_.empty() ? kShortRow : 0)) {
    value->tensor = batch.SubSlice(position_);
    return;
  }
  // The last row's tensor serves again, unless something has kept it.
  std::optional<tf::Tensor>& last = value->tensor;
  if (!(last && last->RefCountIsOne() && last->dtype() == batch.dtype() &&
        last->shape() == component.row_shape)) {
    last = NewRowTensor(batch.dtype(), component.row_shape);
  }
  tf::Tensor& row = *last;
  if (size > 0) {
    std::memcpy(row.data(), data, size);
  } else if (batch.dtype() == tf::DT_STRING) {
    const int64_t count = row.NumElements();
    std::copy_n(Elements<tf::tstring>(batch).data() + position_ * count, count,
                MutableElements<tf::tstring>(&row).data());
  } else {
    tf::tensor::DeepCopy(batch.SubSlice(position_), &row);
  }
}

// The number of datasets taken over, the number of rows left in the element,
// and that element if it is a batch with any left.
void RowReader::Write(StateWriter* writer) const {
  writer->fields()->Write<uint32_t>(stages_.size() + (form_ != Form::kRow));
  writer->fields()->Write<uint64_t>(row_count_ - position_);
  if (form_ == Form::kBatch && !empty()) writer->WriteTensors(element_);
}

absl::Status RowReader::Read(StateReader* reader) {
  uint32_t depth = 0;
  uint64_t left = 0;
  if (reader->version() >= 3 &&
      !(reader->fields()->Read(&depth) && reader->fields()->Read(&left))) {
    return InvalidArgument("it is damaged");
  }
  TF_RETURN_IF_ERROR(TakeOver(reader->context(), depth));
  if (depth != stages_.size() + (form_ != Form::kRow)) {
    return InvalidArgument("it was written for another input");
  }
  if (form_ == Form::kBatch && left > 0) {
    Tensors batch;
    TF_RETURN_IF_ERROR(reader->ReadTensors(source_->output_dtypes(),
                                           source_->output_shapes(), &batch));
    TF_RETURN_IF_ERROR(Push(std::move(batch)));
  }
  if (left > static_cast<uint64_t>(row_count_)) {
    return InvalidArgument("it has ", left, " rows left of ", row_count_);
  }
  position_ = row_count_ - left;
  return absl::OkStatus();
}

}  // namespace tfco
