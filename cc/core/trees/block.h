// Takes a block of rows through the trees of a forest that fits them.

#ifndef TFCO_CC_CORE_TREES_BLOCK_H_
#define TFCO_CC_CORE_TREES_BLOCK_H_

#include <cstdint>

#include "cc/core/buffer.h"
#include "cc/core/span.h"
#include "cc/core/trees/forest.h"

namespace tfco {

// Fewer rows go faster one by one, through AddTreesToRow.
inline constexpr size_t kMinBlockRows = 4;

// Up to kBlockRows rows, from `first` on. Forest::Fits must hold for `features`
// and `dimension`, since nothing is checked here.
class Block {
 public:
  Block(const Forest& forest, Span<const Feature> features, size_t first,
        size_t rows, size_t dimension)
      : forest_(forest),
        features_(features),
        first_(first),
        rows_(rows),
        dimension_(dimension) {}

  // Adds each row's weighted leaf of one tree to its `dimension` logits.
  void AddTree(size_t index, float* logits);

  // Writes the id of each row's leaf in one tree.
  void FindLeaves(size_t index, uint32_t (&ids)[kBlockRows]);

 private:
  // Writes up to kBlockRows leaf numbers, unless the tree has to be walked.
  bool Sweep(const SweptTree& tree, uint32_t* leaves);
  void Walk(const Tree& tree, const Node** leaves) const;

  const Forest& forest_;
  const Span<const Feature> features_;
  const size_t first_;
  const size_t rows_;
  const size_t dimension_;
  Buffer<CacheLine> bytes_;  // Filled by the first sweep.
};

// Adds the weighted leaves that `row` reaches to its logits, in tree order. The
// forest must fit.
void AddTreesToRow(const Forest& forest, Span<const Feature> features,
                   size_t row, Span<float> logits);

}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_BLOCK_H_
