#include "cc/core/aggregate/checkpoint.h"

#include "cc/core/envelope.h"

namespace tfco {
namespace {

constexpr Envelope kEnvelope = {"checkpoint", /*magic=*/"", /*version_bytes=*/4,
                                /*version=*/3};

}  // namespace

std::string BeginCheckpoint(std::string_view signature, Progress progress) {
  std::string bytes = kEnvelope.Begin();
  ByteWriter writer(&bytes);
  writer.WriteArray(signature);
  writer.Write(static_cast<uint8_t>(progress));
  return bytes;
}

void SealCheckpoint(uint64_t tensor_count, std::string* bytes) {
  ByteWriter(bytes).Write(tensor_count);
  Envelope::Seal(bytes);
}

Status Checkpoint::Open(std::string_view bytes, std::string_view signature) {
  Envelope::Contents contents;
  TFCO_RETURN_IF_ERROR(kEnvelope.Open(bytes, &contents));
  is_intact = true;
  version = contents.version;
  layout = version == 1 ? Layout::kFirst : Layout::kLatest;
  const std::string_view body = contents.body;
  const size_t end = body.size() - std::min(body.size(), sizeof tensor_count);
  fields = ByteReader(body.substr(0, end));
  std::string stored_signature;
  uint8_t stored_progress;
  if (!ByteReader(body.substr(end)).Read(&tensor_count) ||
      !fields.ReadArray(&stored_signature) || !fields.Read(&stored_progress) ||
      Progress{stored_progress} > Progress::kFinished) {
    return Status::Invalid("its header is damaged");
  }
  if (stored_signature != signature) {
    return Status::Invalid("it was written for {", stored_signature,
                           "}, but this dataset is {", signature, "}");
  }
  progress = Progress{stored_progress};
  return {};
}

void WriteAggregateFields(const RowCount& count, const Aggregator& aggregator,
                          Span<const GroupId> groups, ByteWriter* writer) {
  writer->Write(count.rows);
  writer->Write<uint8_t>(count.is_partial);
  aggregator.WriteGroups(groups, aggregator.plan(), writer);
}

Status ReadAggregateFields(ByteReader* reader, Layout layout, RowCount* count,
                           Aggregator* aggregator, uint64_t* group_count) {
  uint8_t is_partial = true;
  if (layout != Layout::kFirst &&
      !(reader->Read(&count->rows) && reader->Read(&is_partial))) {
    return Status::Invalid("its count of rows is cut short");
  }
  count->is_partial = is_partial;
  return aggregator->MergeGroups(reader, layout, group_count);
}

}  // namespace tfco
