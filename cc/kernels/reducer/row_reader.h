// Reads the rows of a reducer's input. An iterator of TensorFlow's costs more
// for each row than the reducer does, and a parallel map far more, so the
// reader does the work of the last datasets of the input itself:
//
//   source -> [unbatch] -> [map or filter]... -> group_by_reducer
//   from_tensor_slices  -> [map or filter]... -> group_by_reducer
//
// The datasets and their serialized graphs stay as they are.

#ifndef TFCO_CC_KERNELS_REDUCER_ROW_READER_H_
#define TFCO_CC_KERNELS_REDUCER_ROW_READER_H_

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "cc/kernels/groups/checkpoint_entries.h"
#include "cc/kernels/reducer/user_function.h"

namespace tfco {

class RowReader {
 public:
  // `input` must outlive the reader. A component that `is_needed` denies may
  // come with its dtype alone.
  RowReader(const tf::data::DatasetBase& input,
            std::function<bool(size_t)> is_needed)
      : source_(&input), is_needed_(std::move(is_needed)) {}

  // Call one of these first. A checkpoint holds the state of the source's
  // iterator, so it also says which dataset the source is.
  absl::Status Open(IteratorContext* context);
  absl::Status Read(StateReader* reader);

  void Write(StateWriter* writer) const;

  // The dataset whose elements to push, or null if all rows are already here.
  const tf::data::DatasetBase* source() const { return source_; }

  // A context in which the source's elements cost less.
  std::unique_ptr<IteratorContext> SourceContext(
      IteratorContext* context) const;

  bool empty() const { return position_ == row_count_; }
  // Call it only when the reader is empty.
  absl::Status Push(Tensors element);
  // Takes the next row, and sets `is_kept` unless a filter drops it.
  absl::Status Pop(IteratorContext* context, Values* row, bool* is_kept);

 private:
  // What `element_` is.
  enum class Form { kRow, kBatch, kSlices };

  // What is the same for each row of a component of a batch.
  struct Component {
    bool is_read;
    tf::TensorShape row_shape;
    size_t row_bytes;  // 0 if a row is more than its bytes, as a string is.
    bool is_scalar;
  };

  struct Stage {
    bool is_filter;
    UserFunction function;
  };

  // Takes over exactly `depth` datasets, or as many as it pays to.
  absl::Status TakeOver(IteratorContext* context, std::optional<size_t> depth);
  bool IsRead(size_t component) const;
  void Slice(size_t component, Value* value) const;

  const tf::data::DatasetBase* source_;
  std::function<bool(size_t)> is_needed_;
  Form form_ = Form::kRow;
  std::vector<Stage> stages_;  // In the order that a row passes them.

  Tensors element_;
  std::vector<Component> components_;
  int64_t position_ = 0;
  int64_t row_count_ = 0;
  Values verdict_;  // Kept for its capacity.
};

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_REDUCER_ROW_READER_H_
