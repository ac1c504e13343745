// A forest's bytes, then predictions on its own boundaries, which must be those
// of a plain walk. The input lacks the final checksum, which the fuzzer could
// never guess.

#include <cstdlib>
#include <string>

#include "cc/core/envelope.h"
#include "tests/cc/forests/plain_walk.h"

namespace tfco::forests {
namespace {

template <typename Score, typename T>
void Compare(const Model& model) {
  constexpr size_t kRows = 35;  // A block of 33, and two lone rows.
  std::vector<T> matrix(kRows * model.column_sizes.size(), NAN);
  for (size_t i = 0; i < matrix.size() && !model.boundaries.empty(); ++i) {
    if (i % 7 > 0)
      matrix[i] = model.boundaries[i * i % model.boundaries.size()];
  }
  Results<Score> results =
      PredictInBatches<Score>(Layout(model), matrix, kRows, 33);
  if (!(results == WalkPlainly<Score>(model, matrix, kRows))) std::abort();
  ApplyLink<Score>(model.head, results.raw);
}

void Fuzz(std::string bytes) {
  Envelope::Seal(&bytes);
  Model model;
  if (!model.Parse(bytes).ok()) return;
  if (model.Serialize() != bytes) std::abort();
  (model.head.score_bytes == 4 ? Compare<float, float>
                               : Compare<double, double>)(model);
}

}  // namespace
}  // namespace tfco::forests

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tfco::forests::Fuzz(std::string(data, data + size));
  return 0;
}
