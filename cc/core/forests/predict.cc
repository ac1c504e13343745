#include "cc/core/forests/predict.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "cc/core/simd/routines.h"
#include "cc/core/specialize.h"

namespace tfco::forests {
namespace {

// Fewer rows go faster one by one.
constexpr size_t kMinBlockRows = 4;
// The leaves of this many trees are added in one pass over the sums.
constexpr size_t kMaxGroup = 8;
// Large trees are fetched from memory once for several blocks, and stay in the
// L2 cache meanwhile.
constexpr size_t kMaxGroupLeaves = 4096;
constexpr size_t kBytesOfBlocks = 4 << 20;

using GroupLeaves = uint32_t[kMaxGroup][kBlockRows];

// The trees from `first` on that go together. They add to the same outputs.
Span<const Tree> GroupAt(const std::vector<Tree>& trees, size_t first) {
  size_t end = first + 1, leaves = trees[first].leaves;
  while (end < std::min(trees.size(), first + kMaxGroup) &&
         trees[end].output == trees[first].output &&
         (leaves += trees[end].leaves) <= kMaxGroupLeaves) {
    ++end;
  }
  return {&trees[first], end - first};
}

// Many walks touch most of a tree, and reading it in order is quicker.
[[gnu::always_inline]] inline void PrefetchForWalks(const Layout& forest,
                                                    const Tree& tree,
                                                    size_t rows) {
  if (tree.top_is_whole || tree.leaves > 8 * rows) return;
  for (size_t i = 0; i < 2 * tree.leaves - 1;
       i += sizeof(CacheLine) / sizeof(Node)) {
    __builtin_prefetch(&forest.nodes[tree.root + i], 0, 2);
  }
}

void FindLeaves(Block& block, Span<const Tree> group, GroupLeaves& leaves) {
  for (size_t t = 0; t < group.size(); ++t) {
    block.FindLeaves(group[t], leaves[t]);
  }
}

// Brings each row together with each tree, in the order of the trees. It calls
// `take_row(trees, row, leaves)` for a few rows, and else
// `take_block(group, first_row, block)`. Rows count from `begin`.
template <typename TakeRow, typename TakeBlock>
void VisitRowsAndTrees(const Layout& forest, Span<const ColumnValues> batch,
                       size_t begin, size_t end, const TakeRow& take_row,
                       const TakeBlock& take_block) {
  const std::vector<Tree>& trees = forest.trees;
  if (end - begin < kMinBlockRows) {
    uint32_t leaves[kBlockRows];
    Block block(forest);
    if (begin < end) block.Read(batch, begin, end - begin);
    for (size_t first = 0; first < trees.size(); first += kBlockRows) {
      const Span<const Tree> some = {
          &trees[first], std::min(kBlockRows, trees.size() - first)};
      for (size_t row = 0; row < block.rows(); ++row) {
        block.FindLeavesOfRow(row, some, leaves);
        take_row(some, row, leaves);
      }
    }
    return;
  }
  const size_t block_bytes = kBlockRows * (forest.lists * sizeof(int32_t) +
                                           forest.byte_columns.size() + 1);
  const size_t fitting =
      std::clamp<size_t>(kBytesOfBlocks / block_bytes, 1, kMaxBlocksTogether);
  std::vector<Block> blocks(forest.exits.empty() ? 1 : fitting, Block(forest));
  for (size_t start = begin; start < end; start += blocks.size() * kBlockRows) {
    size_t used = 0;
    for (size_t row = start; row < end && used < blocks.size();
         row += kBlockRows) {
      blocks[used++].Read(batch, row, std::min(kBlockRows, end - row));
    }
    for (size_t first = 0; first < trees.size();) {
      const Span<const Tree> group = GroupAt(trees, first);
      first += group.size();
      for (const Tree& tree : group) {
        PrefetchForWalks(forest, tree, used * kBlockRows);
      }
      for (size_t b = 0; b < used; ++b) {
        take_block(group, start - begin + b * kBlockRows, blocks[b]);
      }
    }
  }
}

template <typename Score>
void AddGroup(const Layout& forest, Span<const Tree> group, Block& block,
              Score* sums) {
  if constexpr (std::is_same_v<Score, float>) {
    if (block.TryAddingTrees(group, sums)) return;
  }
  alignas(64) GroupLeaves leaves;
  FindLeaves(block, group, leaves);
  const size_t rows = block.rows(), outputs = forest.head.outputs();
  size_t done = 0;
  if (const LeafRoutines<Score>* const vector = ActiveRoutines();
      vector && outputs == 1) {
    while (done < group.size() &&
           vector->try_adding_leaves(
               {forest.values<Score>(group[done]), group[done].leaves},
               leaves[done], {sums, rows})) {
      ++done;
    }
    if (done == group.size()) return;
  }
  const Score* values[kMaxGroup];
  for (size_t t = done; t < group.size(); ++t) {
    values[t - done] = forest.values<Score>(group[t]);
  }
  const auto* const rest = leaves + done;
  const auto add = [&](auto trees, auto width) {
    Score* __restrict row = sums + group[0].output;
    for (size_t i = 0; i < rows; ++i, row += outputs) {
      for (size_t j = 0; j < width; ++j) {
        Score sum = row[j];
        for (size_t t = 0; t < trees; ++t) {
          sum += values[t][size_t{rest[t][i]} * width + j];
        }
        row[j] = sum;
      }
    }
  };
  WithConstantSize<1, 3>(forest.head.leaf_width, [&](auto width) {
    const size_t trees = group.size() - done;
    if (trees == 1) return add(Constant<1>(), width);
    if (trees == kMaxGroup) return add(Constant<kMaxGroup>(), width);
    add(trees, width);
  });
}

template <typename Score>
void AddToRow(const Layout& forest, Span<const Tree> trees,
              const uint32_t* leaves, Score* __restrict sums) {
  WithConstantSize<1, 1>(forest.head.leaf_width, [&](auto width) {
    for (size_t t = 0; t < trees.size(); ++t) {
      const Score* const leaf =
          forest.values<Score>(trees[t]) + size_t{leaves[t]} * width;
      for (size_t j = 0; j < width; ++j) sums[trees[t].output + j] += leaf[j];
    }
  });
}

template <typename Score>
void Softmax(Span<Score> row) {
  const Score greatest = *std::max_element(row.begin(), row.end());
  double total = 0;
  for (Score& z : row) total += z = std::exp(z - greatest);
  for (Score& z : row) z /= total;
}

// NaN comes last.
template <typename Score>
void Sort(Span<Score> row) {
  std::sort(row.begin(), row.end(), [](Score a, Score b) {
    return a < b || (std::isnan(b) && !std::isnan(a));
  });
}

}  // namespace

std::vector<ColumnValues> FindColumns(const Layout& forest,
                                      Span<const Matrix> matrices) {
  std::vector<ColumnValues> batch(forest.columns.size());
  const Matrix* matrix = matrices.data();
  for (size_t i = 0, start = 0; i < batch.size(); ++i) {
    const size_t feature = forest.columns[i].feature;
    while (feature >= start + matrix->width) start += matrix++->width;
    std::visit(
        [&](const auto* values) {
          batch[i] = {values + (feature - start), matrix->width};
        },
        matrix->values);
  }
  return batch;
}

template <typename Score>
void PredictRaw(const Layout& forest, Span<const ColumnValues> batch,
                size_t begin, size_t end, Score* scores) {
  const Head& head = forest.head;
  const size_t outputs = head.outputs(), size = (end - begin) * outputs;
  for (size_t j = 0; j < outputs; ++j) {
    for (size_t i = j; i < size; i += outputs) scores[i] = head.base[j];
  }
  VisitRowsAndTrees(
      forest, batch, begin, end,
      [&](Span<const Tree> trees, size_t row, const uint32_t* leaves) {
        AddToRow(forest, trees, leaves, scores + row * outputs);
      },
      [&](Span<const Tree> group, size_t first, Block& block) {
        AddGroup(forest, group, block, scores + first * outputs);
      });
  if (const Score divisor = head.divisor; divisor != 1) {
    for (size_t i = 0; i < size; ++i) scores[i] /= divisor;
  }
}

template <typename Score>
void ApplyLink(const Head& head, Span<Score> scores) {
  const auto each = [&](auto link) {
    for (Score& z : scores) z = link(z);
  };
  const auto each_row = [&](auto link) {
    for (size_t i = 0; i < scores.size(); i += head.outputs()) {
      link(scores.subspan(i, head.outputs()));
    }
  };
  if (const Score scale = head.scale; scale != 1) {
    each([scale](Score z) { return scale * z; });
  }
  switch (head.link) {
    case Link::kIdentity:
      return;
    case Link::kSigmoid:
      return each([](Score z) { return 1 / (1 + std::exp(-z)); });
    case Link::kSoftmax:
      return each_row(Softmax<Score>);
    case Link::kExp:
      return each([](Score z) { return std::exp(z); });
    case Link::kSoftplus:
      return each([](Score z) {
        return std::max<Score>(z, 0) + std::log1p(std::exp(-std::abs(z)));
      });
    case Link::kSignedSquare:
      return each([](Score z) { return z * std::abs(z); });
    case Link::kStep:
      return each([](Score z) { return z > 0; });
    case Link::kSort:
      return each_row(Sort<Score>);
  }
}

void PredictLeaves(const Layout& forest, Span<const ColumnValues> batch,
                   size_t begin, size_t end, int32_t* ids) {
  const auto put = [&](const Tree& tree, size_t row, uint32_t leaf) {
    ids[row * forest.trees.size() + tree.index] =
        forest.leaf_ids[tree.first_leaf + leaf];
  };
  VisitRowsAndTrees(
      forest, batch, begin, end,
      [&](Span<const Tree> trees, size_t row, const uint32_t* leaves) {
        for (size_t t = 0; t < trees.size(); ++t) put(trees[t], row, leaves[t]);
      },
      [&](Span<const Tree> group, size_t first, Block& block) {
        alignas(64) GroupLeaves leaves;
        FindLeaves(block, group, leaves);
        for (size_t i = 0; i < block.rows(); ++i) {
          for (size_t t = 0; t < group.size(); ++t) {
            put(group[t], first + i, leaves[t][i]);
          }
        }
      });
}

template void PredictRaw(const Layout&, Span<const ColumnValues>, size_t,
                         size_t, float*);
template void PredictRaw(const Layout&, Span<const ColumnValues>, size_t,
                         size_t, double*);
template void ApplyLink(const Head&, Span<float>);
template void ApplyLink(const Head&, Span<double>);

}  // namespace tfco::forests
