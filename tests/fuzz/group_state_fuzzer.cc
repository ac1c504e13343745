// The bytes that workers exchange, then a merge, an update and every result.
// The input is what follows the signature, without the checksum.

#include "cc/core/envelope.h"
#include "tests/fuzz/groups.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tfco;
  static const std::string signature = testing::kEveryStatistic.Signature();
  std::string bytes = "TFGS\1";
  ByteWriter(&bytes).WriteArray(signature);
  bytes.append(data, data + size);
  Envelope::Seal(&bytes);
  auto aggregator = testing::EmptyAggregator(testing::kEveryStatistic);
  if (MergeSerializedGroups(bytes, &aggregator).ok()) {
    testing::Exercise(std::move(aggregator));
  } else if (!aggregator->CheckWhole().ok() || aggregator->table().size() > 0) {
    std::abort();
  }
  return 0;
}
