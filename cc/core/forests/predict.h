// Takes a batch through a forest. Results do not depend on the instruction set,
// or on how the rows are divided. The thread must not flush subnormals.

#ifndef TFCO_CC_CORE_FORESTS_PREDICT_H_
#define TFCO_CC_CORE_FORESTS_PREDICT_H_

#include <cstdint>
#include <vector>

#include "cc/core/forests/block.h"

namespace tfco::forests {

// Ranges of up to this many blocks of rows run faster than shorter ones.
inline constexpr size_t kMaxBlocksTogether = 32;

// Some neighbouring features of all rows, row by row.
struct Matrix {
  std::variant<const float*, const double*> values;
  size_t width;
};

// Finds each of the forest's columns in matrices that lie side by side. Their
// widths must add up to `forest.features`.
std::vector<ColumnValues> FindColumns(const Layout& forest,
                                      Span<const Matrix> matrices);

// Writes the raw scores of the rows in [begin, end) to `scores`, which starts
// at row `begin`. Score has `forest.head.score_bytes`.
template <typename Score>
void PredictRaw(const Layout& forest, Span<const ColumnValues> batch,
                size_t begin, size_t end, Score* scores);

// Turns whole rows of raw scores into values.
template <typename Score>
void ApplyLink(const Head& head, Span<Score> scores);

// As PredictRaw, with the id of a leaf for each tree.
void PredictLeaves(const Layout& forest, Span<const ColumnValues> batch,
                   size_t begin, size_t end, int32_t* ids);

}  // namespace tfco::forests

#endif  // TFCO_CC_CORE_FORESTS_PREDICT_H_
