#include "cc/core/forests/block.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "cc/core/bucketize/search.h"
#include "cc/core/simd/routines.h"
#include "cc/core/simd/vectorized.h"

namespace tfco::forests {
namespace {

template <typename T>
void FindBuckets(const Column& column, const T* values, size_t stride,
                 size_t rows, int32_t* buckets) {
  T gathered[kBlockRows];
  if (stride > 1) {
    for (size_t i = 0; i < rows; ++i) gathered[i] = values[i * stride];
    values = gathered;
  }
  const Span<const T> boundaries = column.boundaries<T>();
  const int32_t missing = boundaries.size() + 1;
  SearchBuckets<T>(boundaries, Side::kLeft, missing, {values, rows}, buckets);
  if (!column.has_second_list) return;
  Vectorized([=] {
    for (size_t i = 0; i < rows; ++i) {
      buckets[rows + i] = buckets[i] == missing ? -1 : buckets[i];
    }
  });
}

// It has no branch, since none could be predicted.
template <bool kHasSets>
uint32_t Child(const Node& node, int32_t bucket, const uint8_t* sets) {
  if constexpr (kHasSets) {
    const uint32_t is_set = node.operand >> 31;
    const uint32_t bits = sets[(~node.operand + (bucket >> 3)) & is_set];
    const uint32_t is_above = bucket > node.operand;
    return node.left + (is_above & ((bits >> (bucket & 7)) | ~is_set));
  }
  return node.left + (bucket > node.operand);
}

// All walks go two levels at a time, so that their loads overlap, and drop out
// once they are at a leaf. Bits say which go on. A list would be slower, since
// loads may have to wait for a store whose address depends on an earlier load.
template <bool kHasSets, typename RowOf>
void WalkInStep(const Layout& forest, const int32_t* buckets, size_t rows,
                Span<uint32_t> places, RowOf row_of) {
  const Node* const nodes = forest.nodes.data();
  const uint8_t* const sets = forest.sets.data();
  for (size_t first = 0; first < places.size(); first += 64) {
    const size_t count = std::min<size_t>(64, places.size() - first);
    for (uint64_t walking = ~uint64_t{0} >> (64 - count); walking != 0;) {
      for (uint64_t bits = std::exchange(walking, 0); bits != 0;
           bits &= bits - 1) {
        const size_t i = first + __builtin_ctzll(bits);
        const int32_t* const own = buckets + row_of(i);
        const Node* node = &nodes[places[i]];
        node = &nodes[Child<kHasSets>(*node, own[node->list * rows], sets)];
        places[i] = Child<kHasSets>(*node, own[node->list * rows], sets);
        walking |= bits & -bits & -uint64_t{!node->is_leaf()};
      }
    }
  }
  for (uint32_t& place : places) place = nodes[place].leaf();
}

}  // namespace

void Block::Read(Span<const ColumnValues> batch, size_t first, size_t rows) {
  rows_ = rows;
  bytes_.clear();
  buckets_.resize(forest_.lists * rows);
  for (size_t i = 0; i < batch.size(); ++i) {
    const Column& column = forest_.columns[i];
    const size_t stride = batch[i].stride;
    std::visit(
        [&](const auto* values) {
          FindBuckets(column, values + first * stride, stride, rows,
                      &buckets_[column.first_list * rows]);
        },
        batch[i].first);
  }
}

template <typename RowOf>
void Block::Walk(Span<uint32_t> nodes, RowOf row_of) const {
  // A walk reads a bucket even at a leaf. Without any, all trees are leaves.
  if (buckets_.empty()) return std::fill(nodes.begin(), nodes.end(), 0);
  const auto walk =
      forest_.sets.empty() ? WalkInStep<false, RowOf> : WalkInStep<true, RowOf>;
  walk(forest_, buckets_.data(), rows_, nodes, row_of);
}

void Block::FindLeaves(const Tree& tree, uint32_t (&leaves)[kBlockRows]) {
  if (!Sweep(tree, leaves)) {
    std::fill_n(leaves, rows_, tree.root);
  } else if (tree.top_is_whole) {
    return;
  } else {
    const uint32_t* const exits = &forest_.exits[tree.first_exit];
    for (size_t i = 0; i < rows_; ++i) leaves[i] = exits[leaves[i]];
  }
  Walk({leaves, rows_}, [](uint32_t i) { return i; });
}

void Block::FindLeavesOfRow(size_t row, Span<const Tree> trees,
                            uint32_t (&leaves)[kBlockRows]) const {
  for (size_t i = 0; i < trees.size(); ++i) leaves[i] = trees[i].root;
  Walk({leaves, trees.size()}, [row](uint32_t) { return row; });
}

bool Block::TryAddingTrees(Span<const Tree> trees, float* sums) {
  const SweepRoutines* const vector = ActiveRoutines();
  if (!vector || !vector->sweep_and_add || rows_ < kBlockRows ||
      std::any_of(
          trees.begin(), trees.end(),
          [](const Tree& tree) { return tree.tables == 0; })) {
    return false;
  }
  for (const Tree& tree : trees) {
    vector->sweep_and_add(
        Steps(tree), forest_.step_sets, Bytes(),
        {&forest_.leaf_tables[tree.first_tables], tree.tables}, sums);
  }
  return true;
}

bool Block::Sweep(const Tree& tree, uint32_t* exits) {
  const SweepRoutines* const vector = ActiveRoutines();
  if (!vector) return false;
  vector->sweep(Steps(tree), forest_.step_sets, Bytes(), rows_, exits);
  return true;
}

const int8_t* Block::Bytes() {
  if (!bytes_.empty()) return reinterpret_cast<int8_t*>(bytes_.data());
  std::vector<Feature> lists(forest_.lists);
  for (size_t i = 0; i < lists.size(); ++i) {
    lists[i] = {&buckets_[i * rows_], 1};
  }
  const SweepRoutines& vector = *ActiveRoutines();
  const size_t size = forest_.byte_columns.size() * vector.column_bytes(rows_);
  bytes_.resize(size / sizeof(CacheLine) + 1);
  auto* const bytes = reinterpret_cast<int8_t*>(bytes_.data());
  vector.narrow(forest_.byte_columns, lists, 0, rows_, bytes);
  vector.prepare_for_sets(forest_.set_columns, rows_, bytes);
  return bytes;
}

}  // namespace tfco::forests
