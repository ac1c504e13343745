#include "cc/core/aggregate/stored_groups.h"

#include "cc/core/envelope.h"

namespace tfco {
namespace {

constexpr Envelope kEnvelope = {"state of groups", "TFGS", /*version_bytes=*/1,
                                /*version=*/1};

Status MergeBody(ByteReader reader, Aggregator& aggregator) {
  uint64_t count;
  TFCO_RETURN_IF_ERROR(
      aggregator.MergeGroups(&reader, Layout::kLatest, &count));
  if (reader.remaining() == 0) return {};
  return Status::Invalid("the groups are followed by ", reader.remaining(),
                         " stray bytes");
}

}  // namespace

std::vector<std::string> SerializeGroups(const Aggregator& aggregator,
                                         const AggregatePlan& reader,
                                         size_t parts) {
  std::vector<std::vector<GroupId>> groups(parts);
  std::string key;
  for (GroupId group = 0; group < aggregator.table().size(); ++group) {
    key.clear();
    ByteWriter writer(&key);
    if (parts > 1) aggregator.table().WriteKey(group, &writer);
    // A CRC is linear, so its low bits alone would spread keys unevenly.
    const uint32_t hash = Crc32(key) * 0x9E3779B9;
    groups[uint64_t{hash} * parts >> 32].push_back(group);
  }
  const std::string signature = reader.Signature();
  std::vector<std::string> states(parts);
  for (size_t part = 0; part < parts; ++part) {
    if (groups[part].empty()) continue;
    states[part] = kEnvelope.Begin();
    ByteWriter writer(&states[part]);
    writer.WriteArray(signature);
    aggregator.WriteGroups(groups[part], reader, &writer);
    Envelope::Seal(&states[part]);
  }
  return states;
}

Status MergeSerializedGroups(std::string_view bytes,
                             std::unique_ptr<Aggregator>* aggregator) {
  TFCO_RETURN_IF_ERROR((*aggregator)->CheckWhole());
  if (bytes.empty()) return {};
  Envelope::Contents contents;
  TFCO_RETURN_IF_ERROR(kEnvelope.Open(bytes, &contents));
  ByteReader reader(contents.body);
  const AggregatePlan& plan = (*aggregator)->plan();
  std::string signature;
  if (!reader.ReadArray(&signature) || signature != plan.Signature()) {
    return Status::Invalid("the groups were made for {", signature,
                           "}, but these are for {", plan.Signature(), "}");
  }
  // A first reading finds any fault before the aggregator is touched.
  std::unique_ptr<Aggregator> read;
  TFCO_RETURN_IF_ERROR(Aggregator::Create(plan, &read));
  TFCO_RETURN_IF_ERROR(MergeBody(reader, *read));
  if ((*aggregator)->table().size() == 0) {
    *aggregator = std::move(read);
    return {};
  }
  read.reset();
  return MergeBody(reader, **aggregator);
}

}  // namespace tfco
