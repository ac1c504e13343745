// A grouping iterator's entries in a TensorFlow checkpoint: the bytes of
// cc/core/aggregate/checkpoint.h under "state", and its tensors under
// "tensor0", "tensor1" and so on. TensorFlow stores those, as it knows how to
// encode variants and datasets.

#ifndef TFCO_CC_KERNELS_GROUPS_CHECKPOINT_ENTRIES_H_
#define TFCO_CC_KERNELS_GROUPS_CHECKPOINT_ENTRIES_H_

#include <string>

#include "cc/core/aggregate/checkpoint.h"
#include "cc/kernels/groups/columns.h"
#include "tensorflow/core/framework/dataset.h"

namespace tfco {

class StateWriter {
 public:
  StateWriter(const std::string& signature, Progress progress)
      : bytes_(BeginCheckpoint(signature, progress)) {}

  ByteWriter* fields() { return &fields_; }
  void WriteFlag(bool flag) { fields_.Write<uint8_t>(flag); }
  void WriteTensors(const Tensors& more) {
    tensors_.insert(tensors_.end(), more.begin(), more.end());
  }

  // Call it once, last.
  absl::Status Store(const std::string& prefix,
                     tf::data::IteratorStateWriter* writer);

 private:
  std::string bytes_;
  ByteWriter fields_{&bytes_};
  Tensors tensors_;
};

// Both the fields and the tensors are untrusted.
class StateReader {
 public:
  // Call it once, first.
  absl::Status Load(tf::data::IteratorContext* context,
                    const std::string& prefix, const std::string& signature,
                    tf::data::IteratorStateReader* reader);

  tf::data::IteratorContext* context() const { return context_; }
  uint32_t version() const { return checkpoint_.version; }
  Progress progress() const { return checkpoint_.progress; }
  Layout layout() const { return checkpoint_.layout; }
  ByteReader* fields() { return &checkpoint_.fields; }
  absl::Status ReadFlag(bool* flag);

  // Takes one tensor for each of `types`, and demands its type and shape.
  absl::Status ReadTensors(const tf::DataTypeVector& types,
                           const Shapes& shapes, Tensors* out);

  absl::Status CheckAllRead() const;

 private:
  tf::data::IteratorContext* context_ = nullptr;
  tf::Tensor bytes_;
  Checkpoint checkpoint_;
  Tensors tensors_;
  size_t tensors_read_ = 0;
};

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_GROUPS_CHECKPOINT_ENTRIES_H_
