#include "cc/kernels/reducer/appenders.h"

#include <algorithm>
#include <string>
#include <tuple>

#include "tensorflow/core/common_runtime/dma_helper.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/variant.h"
#include "tensorflow/core/kernels/tensor_list.h"

namespace tfco {
namespace {

size_t ElementBytes(tf::DataType dtype) {
  return dtype == tf::DT_STRING ? sizeof(tf::tstring) : tf::DataTypeSize(dtype);
}

// Copies `source` to `target`, from element `offset` on.
void CopyInto(tf::Tensor* target, int64_t offset, const tf::Tensor& source) {
  if (source.dtype() == tf::DT_STRING) {
    std::copy_n(Elements<tf::tstring>(source).data(), source.NumElements(),
                MutableElements<tf::tstring>(target).data() + offset);
  } else {
    std::copy_n(static_cast<const char*>(source.data()), source.TotalBytes(),
                static_cast<char*>(target->data()) +
                    offset * ElementBytes(source.dtype()));
  }
}

// If `tensor` is the only view of a buffer and lies at its start, nothing can
// see the rest. Gives that buffer as a vector, if it has `size` elements.
std::optional<tf::Tensor> RoomBehind(tf::Tensor* tensor, int64_t size) {
  tf::TensorBuffer* const view = tf::DMAHelper::buffer(tensor);
  if (view == nullptr) return std::nullopt;
  tf::TensorBuffer* const root = view->root_buffer();
  const int64_t capacity = root->size() / ElementBytes(tensor->dtype());
  if (root == view || root->data() != view->data() || !root->OwnsMemory() ||
      capacity < size) {
    return std::nullopt;
  }
  // The reference comes before the count, so two threads cannot both succeed.
  tf::Tensor whole(tensor->dtype(), {capacity}, root);
  if (root->RefCount() != 2) return std::nullopt;
  return whole;
}

// The shape of the parts joined along `axis`, if that puts each part's elements
// after those of the one before.
std::optional<tf::TensorShape> ShapeEndToEnd(Span<Value* const> parts,
                                             int64_t axis) {
  tf::TensorShape shape = parts[0]->AsTensor().shape();
  if (axis < 0) axis += shape.dims();
  if (axis < 0 || axis >= shape.dims()) return std::nullopt;
  int64_t length = 0;
  for (Value* part : parts) {
    const tf::Tensor& tensor = part->AsTensor();
    if (tensor.dims() != shape.dims() || tensor.dim_size(axis) >> 40) {
      return std::nullopt;
    }
    for (int i = 0; i < shape.dims(); ++i) {
      const int64_t size = tensor.dim_size(i);
      if ((i != axis && size != shape.dim_size(i)) || (i < axis && size != 1)) {
        return std::nullopt;
      }
    }
    length += tensor.dim_size(axis);
  }
  if (!shape.SetDimWithStatus(axis, length).ok()) return std::nullopt;
  return shape;
}

// The result is a view of a buffer with room to spare. The state is a shorter
// view of the same buffer, so there is nothing to undo.
std::optional<Value> Concatenate(const Append& append) {
  const auto parts = append.operands.subspan(0, append.operands.size() - 1);
  const std::optional<int64_t> axis = append.operands.back()->AsIndex();
  const tf::DataType dtype = parts[0]->dtype;
  if (!axis || ElementBytes(dtype) == 0) return std::nullopt;
  const std::optional<tf::TensorShape> shape = ShapeEndToEnd(parts, *axis);
  if (!shape || shape->num_elements() == 0) return std::nullopt;

  const int64_t size = shape->num_elements();
  std::optional<tf::Tensor> buffer = RoomBehind(&*parts[0]->tensor, size);
  if (!buffer) {
    if (!buffer.emplace(RowAllocator(), dtype, tf::TensorShape({2 * size}))
             .IsInitialized()) {
      return std::nullopt;
    }
    CopyInto(&*buffer, 0, *parts[0]->tensor);
  }
  int64_t offset = parts[0]->size();
  for (const Value* part : parts.subspan(1, parts.size() - 1)) {
    CopyInto(&*buffer, offset, *part->tensor);
    offset += part->size();
  }
  tf::Tensor result;
  // Cannot fail: the sizes agree.
  std::ignore = result.CopyFrom(buffer->Slice(0, size), *shape);
  return Value(std::move(result));
}

// The element of the first operand, if that is a scalar which only the state
// and this step hold. Else null.
template <typename T>
T* ElementToChange(const Append& append) {
  tf::Tensor& tensor = *append.operands[0]->tensor;
  tf::TensorBuffer* const buffer = tf::DMAHelper::buffer(&tensor);
  const bool may_change = append.is_last_use && tensor.dims() == 0 &&
                          buffer->root_buffer() == buffer &&
                          buffer->OwnsMemory() && buffer->RefCount() == 2;
  return may_change ? MutableElements<T>(&tensor).data() : nullptr;
}

std::optional<Value> JoinStrings(const Append& append,
                                 const std::string& separator) {
  auto* const text = ElementToChange<tf::tstring>(append);
  const auto rest = append.operands.subspan(1, append.operands.size() - 1);
  const auto is_scalar = [](Value* part) { return part->tensor->dims() == 0; };
  if (text == nullptr || !std::all_of(rest.begin(), rest.end(), is_scalar)) {
    return std::nullopt;
  }
  append.undo_log->push_back(
      [text, size = text->size()] { text->resize(size); });
  for (const Value* part : rest) {
    text->append(separator.data(), separator.size());
    text->append(Elements<tf::tstring>(*part->tensor)[0]);
  }
  return *append.operands[0];
}

// TensorListSetItem(list, index, item) and TensorListPushBack(list, item).
std::optional<Value> WriteToList(const Append& append, bool may_grow) {
  auto* const variant = ElementToChange<tf::Variant>(append);
  auto* const list = variant ? variant->get<tf::TensorList>() : nullptr;
  const tf::Tensor& item = append.operands.back()->AsTensor();
  if (list == nullptr || !list->RefCountIsOne() ||
      list->max_num_elements != -1 || item.dtype() != list->element_dtype ||
      !list->element_shape.IsCompatibleWith(item.shape())) {
    return std::nullopt;
  }
  Tensors* const items = &list->tensors();
  size_t index = items->size();
  if (append.operands.size() == 3) {
    if (!append.operands[1]->is_scalar) return std::nullopt;
    index = append.operands[1]->scalar.As<int32_t>();
  }
  if (index < items->size()) {
    append.undo_log->push_back(
        [items, index, old = (*items)[index]] { (*items)[index] = old; });
    (*items)[index] = item;
  } else if (index == items->size() && may_grow) {
    append.undo_log->push_back([items] { items->pop_back(); });
    items->push_back(item);
  } else {
    return std::nullopt;
  }
  return *append.operands[0];
}

}  // namespace

Appender FindAppender(const tf::NodeDef& node) {
  const std::string& op = node.op();
  tf::DataType dtype = tf::DT_INVALID;
  tf::TryGetNodeAttr(node, "T", &dtype);
  if (op == "ConcatV2") return Concatenate;
  if (op == "StringJoin" ||
      (dtype == tf::DT_STRING && (op == "Add" || op == "AddV2"))) {
    std::string separator;
    tf::TryGetNodeAttr(node, "separator", &separator);
    return [separator](const Append& append) {
      return JoinStrings(append, separator);
    };
  }
  if (op == "TensorListSetItem" || op == "TensorListPushBack") {
    bool may_grow = op == "TensorListPushBack";
    tf::TryGetNodeAttr(node, "resize_if_index_out_of_bounds", &may_grow);
    return [may_grow](const Append& append) {
      return WriteToList(append, may_grow);
    };
  }
  return nullptr;
}

}  // namespace tfco
