#include "cc/kernels/groups/checkpoint_entries.h"

namespace tfco {
namespace {

constexpr char kStateKey[] = "state";
std::string TensorKey(size_t index) { return absl::StrCat("tensor", index); }

// TensorFlow puts an iterator's state in one protocol buffer, and past 2 GiB it
// writes an empty one. The rest is left to the other entries.
constexpr size_t kMaxCheckpointBytes = size_t{2000} << 20;

}  // namespace

absl::Status StateWriter::Store(const std::string& prefix,
                                tf::data::IteratorStateWriter* writer) {
  const size_t size = bytes_.size() + tf::data::GetTotalBytes(tensors_);
  if (size > kMaxCheckpointBytes) {
    return InvalidArgument("the groups take ", size,
                           " bytes, but a checkpoint holds at most ",
                           kMaxCheckpointBytes);
  }
  SealCheckpoint(tensors_.size(), &bytes_);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    TF_RETURN_IF_ERROR(writer->WriteTensor(prefix, TensorKey(i), tensors_[i]));
  }
  return writer->WriteScalar(prefix, kStateKey, tf::tstring(bytes_));
}

absl::Status StateReader::Load(tf::data::IteratorContext* context,
                               const std::string& prefix,
                               const std::string& signature,
                               tf::data::IteratorStateReader* reader) {
  context_ = context;
  if (!reader->Contains(prefix, kStateKey)) {
    return absl::NotFoundError(absl::StrCat(
        "it is cut short or from another pipeline, and lacks ", prefix));
  }
  // Unlike ReadScalar, this cannot abort on a tensor of another type.
  TF_RETURN_IF_ERROR(reader->ReadTensor(prefix, kStateKey, &bytes_));
  std::string_view bytes;
  if (bytes_.dtype() == tf::DT_STRING && bytes_.NumElements() == 1) {
    bytes = Elements<tf::tstring>(bytes_)[0];
  }
  if (const Status opened = checkpoint_.Open(bytes, signature); !opened.ok()) {
    return checkpoint_.is_intact ? FromCore(opened)
                                 : absl::DataLossError(opened.message());
  }
  for (uint64_t i = 0; i < checkpoint_.tensor_count; ++i) {
    TF_RETURN_IF_ERROR(reader->ReadTensor(context->flr(), prefix, TensorKey(i),
                                          &tensors_.emplace_back()));
  }
  return absl::OkStatus();
}

absl::Status StateReader::ReadFlag(bool* flag) {
  uint8_t byte;
  if (!fields()->Read(&byte) || byte > 1) {
    return InvalidArgument("it is damaged");
  }
  *flag = byte;
  return absl::OkStatus();
}

absl::Status StateReader::ReadTensors(const tf::DataTypeVector& types,
                                      const Shapes& shapes, Tensors* out) {
  if (tensors_.size() - tensors_read_ < types.size()) {
    return InvalidArgument("it lacks tensors");
  }
  for (size_t i = 0; i < types.size(); ++i) {
    tf::Tensor& tensor = tensors_[tensors_read_++];
    if (tensor.dtype() != types[i] ||
        !shapes[i].IsCompatibleWith(tensor.shape())) {
      return InvalidArgument("it holds ", tf::DataTypeString(tensor.dtype()),
                             tensor.shape().DebugString(), " in place of ",
                             tf::DataTypeString(types[i]),
                             shapes[i].DebugString());
    }
    out->push_back(std::move(tensor));
  }
  return absl::OkStatus();
}

absl::Status StateReader::CheckAllRead() const {
  if (checkpoint_.fields.remaining() == 0 && tensors_read_ == tensors_.size()) {
    return absl::OkStatus();
  }
  return InvalidArgument("it holds more than its groups");
}

}  // namespace tfco
