// Sketch bytes, then merges, an update, a compaction and queries. The input
// lacks the final checksum, which the fuzzer could never guess.

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "cc/core/quantiles/column_sketches.h"
#include "cc/core/quantiles/ranks.h"

namespace tfco {
namespace {

template <typename Value>
void Query(const QuantileSketch<Value>& sketch) {
  const std::vector<double> fractions = {0, 1e-9, 0.3, 0.5, 0.999, 1};
  std::vector<Value> found(fractions.size());
  sketch.Quantiles(fractions, found);
  if (!std::is_sorted(found.begin(), found.end())) std::abort();
  sketch.Boundaries(found);
  if (!std::is_sorted(found.begin(), found.end())) std::abort();
  if (sketch.total_weight() == 0) return;
  const RankTable table(sketch.FinalSummary());
  for (const Value value : found) {
    const double share = table.ShareThrough(value);
    if (!(share >= 0 && share <= 1)) std::abort();
  }
}

void Fuzz(std::string bytes) {
  SketchOptions options;
  ByteWriter(&bytes).Write(Crc32(bytes));
  if (!ColumnSketches::ReadOptions(bytes, &options).ok()) return;
  ColumnSketches sketches(options);
  if (!sketches.Restore(bytes).ok()) return;
  const std::string written = sketches.Serialize();
  if (!sketches.Restore(written).ok()) std::abort();
  if (sketches.Serialize() != written) std::abort();

  for (int i = 0; i < 2; ++i) {
    if (!sketches.Merge(ColumnSketches(sketches)).ok()) break;
  }
  const std::vector<int64_t> row(sketches.size(), 7);
  const double weight = 0.5;
  const SketchBatch batch = {Span<const int64_t>(row), {&weight, 1}};
  if (sketches.CheckBatch(batch).ok()) {
    ColumnSketches::Update update(batch, &sketches);
    update.Prepare(0);
    update.Commit(0);
  }
  sketches.Visit([](const auto& columns) {
    for (auto sketch : columns) {
      Query(sketch);
      sketch.Compact();
      Query(sketch);
    }
  });
}

}  // namespace
}  // namespace tfco

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tfco::Fuzz(std::string(data, data + size));
  return 0;
}
