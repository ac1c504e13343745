// The bytes in the checkpoint of a grouping iterator. Inside the envelope are
//
//   the dataset's signature, uint8 progress, the fields of its groups, and
//   uint64 number of tensors, which TensorFlow stores beside the bytes.
//
// Version 2 has groups in Layout::kLatest, and `aggregate` counts its rows.
// In version 3, a reducer's fields begin with its place in its input.

#ifndef TFCO_CC_CORE_AGGREGATE_CHECKPOINT_H_
#define TFCO_CC_CORE_AGGREGATE_CHECKPOINT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "cc/core/aggregate/aggregator.h"
#include "cc/core/aggregate/layout.h"
#include "cc/core/bytes.h"

namespace tfco {

// The numbers are stored.
enum class Progress : uint8_t { kReading, kInputEnded, kFinished };

// Append the fields to these bytes, then call SealCheckpoint.
std::string BeginCheckpoint(std::string_view signature, Progress progress);
void SealCheckpoint(uint64_t tensor_count, std::string* bytes);

struct Checkpoint {
  // Takes untrusted bytes, which must outlive the fields.
  Status Open(std::string_view bytes, std::string_view signature);

  bool is_intact = false;  // Whether at least the envelope opened.
  uint32_t version = 0;
  Progress progress = Progress::kFinished;
  Layout layout = Layout::kLatest;
  ByteReader fields{{}};
  uint64_t tensor_count = 0;
};

// How many rows an aggregation has been given, for its messages.
struct RowCount {
  uint64_t rows = 0;
  // Whether it restarted at a checkpoint of version 1, which holds no count.
  bool is_partial = false;
};

// The fields of `aggregate`: its row count, and the groups yet to be emitted.
void WriteAggregateFields(const RowCount& count, const Aggregator& aggregator,
                          Span<const GroupId> groups, ByteWriter* writer);
Status ReadAggregateFields(ByteReader* reader, Layout layout, RowCount* count,
                           Aggregator* aggregator, uint64_t* group_count);

}  // namespace tfco

#endif  // TFCO_CC_CORE_AGGREGATE_CHECKPOINT_H_
