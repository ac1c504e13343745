#include "cc/core/training/search.h"

#include <algorithm>
#include <limits>
#include <map>
#include <type_traits>
#include <utility>

#include "cc/core/training/lanes.h"
#include "cc/core/training/scorer.h"

namespace tfco {
namespace {

constexpr float kNoMerit = std::numeric_limits<float>::lowest();

template <typename Sums>
void Add(const float* cell, Sums* sums) {
  for (float& sum : *sums) sum += *cell++;
}

bool IsZero(const float* cell, size_t width) {
  return std::all_of(cell, cell + width, [](float x) { return x == 0; });
}

// Keeps the best of the candidates of one feature in one node.
template <typename Scorer>
class Contest {
 public:
  using Sums = typename Scorer::Sums;

  explicit Contest(Scorer* scorer)
      : scorer_(*scorer),
        right_(scorer->Zeros()),
        best_left_(right_),
        best_right_(right_) {}

  bool has_winner() const { return merit_ != kNoMerit; }

  // The right child gets `whole - taken`.
  void Offer(int32_t dimension, int32_t threshold, SplitKind kind,
             const Sums& left, const Sums& whole, const Sums& taken) {
    for (size_t j = 0; j < right_.size(); ++j) right_[j] = whole[j] - taken[j];
    const float merit = scorer_.Score(left) + scorer_.Score(right_);
    if (!Beats(merit, merit_)) return;
    merit_ = merit;
    best_.dimension = dimension;
    best_.threshold = threshold;
    best_.kind = kind;
    best_left_ = left;
    best_right_ = right_;
  }

  FoundSplit Winner(int32_t node, float own_score, const Penalties& penalties) {
    FoundSplit found = {best_, merit_, scorer_.Weights(best_left_),
                        scorer_.Weights(best_right_)};
    found.node = node;
    found.gain = (merit_ - own_score) - penalties.tree_complexity;
    return found;
  }

 private:
  Scorer& scorer_;
  Sums right_;
  float merit_ = kNoMerit;
  Split best_;
  Sums best_left_;
  Sums best_right_;
};

template <typename Scorer>
class DenseSearcher {
 public:
  DenseSearcher(const DenseSearch& search, Scorer scorer, int32_t node)
      : search_(search),
        scorer_(std::move(scorer)),
        node_(node),
        own_(scorer_.Zeros()) {}

  std::optional<FoundSplit> Run(size_t begin, size_t end) {
    SumOwnCells();
    const float size = lanes::Norm(&own_[search_.logits], search_.hessians);
    if (size < search_.penalties.min_node_weight) return std::nullopt;
    const float own_score = scorer_.Score(own_);
    std::optional<FoundSplit> best;
    for (const DenseSummary& summary :
         search_.summaries.subspan(begin, end - begin)) {
      Contest<Scorer> contest(&scorer_);
      for (size_t d = 0; d < search_.dimensions; ++d) {
        if (summary.splits_by_equality) {
          OfferEachBucket(Cells(summary, d), d, &contest);
        } else {
          OfferEachThreshold(Cells(summary, d), d, &contest);
        }
      }
      if (!contest.has_winner()) continue;
      FoundSplit found = contest.Winner(node_, own_score, search_.penalties);
      found.feature = summary.feature;
      KeepBetter(std::move(found), &best);
    }
    return best;
  }

 private:
  using Sums = typename Scorer::Sums;

  size_t width() const { return own_.size(); }

  const float* Cells(const DenseSummary& summary, size_t dimension) const {
    return summary.values + (node_ * search_.dimensions + dimension) *
                                (search_.buckets + 1) * width();
  }

  // Sums the node's cells in 2.8.4's order. A gradient or hessian that lies in
  // a whole block of lanes.h takes the first cell, and then four at a time: c0
  // + ((c1 + c2) + (c3 + c4)) + c5. The others take them one by one.
  void SumOwnCells() {
    const float* const cells = Cells(search_.summaries[0], 0);
    for (size_t j = 0; j < width(); ++j) {
      const auto at = [&](size_t bucket) {
        return cells[bucket * width() + j];
      };
      const bool in_block =
          j < search_.logits
              ? j < lanes::InBlocks(search_.logits)
              : j - search_.logits < lanes::InBlocks(search_.hessians);
      float sum = at(0);
      size_t b = 1;
      for (; in_block && b + 3 <= search_.buckets; b += 4) {
        sum += (at(b) + at(b + 1)) + (at(b + 2) + at(b + 3));
      }
      for (; b <= search_.buckets; ++b) sum += at(b);
      own_[j] = sum;
    }
  }

  void OfferEachBucket(const float* cells, size_t dimension,
                       Contest<Scorer>* contest) {
    Sums cell = scorer_.Zeros();
    for (size_t b = 0; b < search_.buckets; ++b) {
      std::copy_n(cells + b * width(), width(), cell.begin());
      contest->Offer(dimension, b, SplitKind::kEquality, cell, own_, cell);
    }
  }

  // A candidate with the sums of an earlier one cannot win, so it is skipped:
  // the second of a threshold if nothing is missing, and, where scoring costs
  // more than a mispredicted branch, both of an empty bucket.
  void OfferEachThreshold(const float* cells, size_t dimension,
                          Contest<Scorer>* contest) {
    constexpr bool kSkipsEmpty = std::is_same_v<Scorer, VectorScorer>;
    Sums whole = scorer_.Zeros(), below = whole, with_missing = whole;
    for (size_t b = 0; b <= search_.buckets; ++b) {
      Add(cells + b * width(), &whole);
    }
    const float* const missing = cells + search_.buckets * width();
    const bool has_missing = !IsZero(missing, width());
    for (size_t b = 0; b < search_.buckets; ++b) {
      const float* const cell = cells + b * width();
      Add(cell, &below);
      if (kSkipsEmpty && b > 0 && IsZero(cell, width())) continue;
      with_missing = below;
      Add(missing, &with_missing);
      contest->Offer(dimension, b, SplitKind::kMissingLeft, with_missing, whole,
                     with_missing);
      if (!has_missing) continue;
      contest->Offer(dimension, b, SplitKind::kMissingRight, below, whole,
                     below);
    }
  }

  const DenseSearch& search_;
  Scorer scorer_;
  const int32_t node_;
  Sums own_;
};

using ScalarSums = ScalarScorer::Sums;  // A gradient and a hessian.

// The cells of one node, by dimension and bucket.
using SparseNode = std::map<int32_t, std::map<int32_t, ScalarSums>>;

void SearchSparseNode(int32_t id, const SparseNode& node, int32_t buckets,
                      const Penalties& penalties,
                      std::vector<FoundSplit>* found) {
  ScalarSums own = {};
  for (const auto& [bucket, cell] : node.begin()->second) {
    Add(cell.data(), &own);
  }
  if (own[1] < penalties.min_node_weight) return;
  ScalarScorer scorer(penalties.l1, penalties.l2);
  Contest<ScalarScorer> contest(&scorer);
  for (const auto& [dimension, cells] : node) {
    const ScalarSums missing =
        cells.count(buckets) ? cells.at(buckets) : ScalarSums();
    const ScalarSums present = {own[0] - missing[0], own[1] - missing[1]};
    ScalarSums below = {};
    for (const auto& [b, cell] : cells) {
      if (b == buckets) break;
      Add(cell.data(), &below);
      contest.Offer(dimension, b, SplitKind::kMissingRight, below, own, below);
      contest.Offer(dimension, b, SplitKind::kMissingLeft,
                    {below[0] + missing[0], below[1] + missing[1]}, present,
                    below);
    }
  }
  if (!contest.has_winner()) return;
  found->push_back(contest.Winner(id, scorer.Score(own), penalties));
}

Status CheckSparseEntry(const SparseSummary& summary, NodeRange range,
                        size_t i) {
  const int32_t* const index = summary.indices + 4 * i;
  const auto invalid = [&](const char* part, int32_t value,
                           const auto&... rest) {
    return Status::Invalid("stats_summary_indices[", i, "] has the ", part, " ",
                           value, rest...);
  };
  if (index[0] < range.begin || index[0] >= range.end) {
    return invalid("node", index[0], ", outside the node_id_range [",
                   range.begin, ", ", range.end, ")");
  }
  if (index[3] < 0 || index[3] >= summary.width) {
    return invalid("statistic", index[3], ", but stats_summary_shape ends in ",
                   summary.width);
  }
  return {};
}

}  // namespace

void KeepBetter(std::optional<FoundSplit> later,
                std::optional<FoundSplit>* best) {
  if (later && (!*best || later->merit > (*best)->merit)) {
    *best = std::move(later);
  }
}

std::optional<FoundSplit> SearchOneFeature(int32_t node,
                                           Span<const float> cells,
                                           const Penalties& penalties) {
  ScalarSums own = {}, below = {};
  for (size_t i = 0; i < cells.size(); i += 2) Add(&cells[i], &own);
  if (own[1] < penalties.min_node_weight) return std::nullopt;
  ScalarScorer scorer(penalties.l1, penalties.l2);
  Contest<ScalarScorer> contest(&scorer);
  for (size_t i = 0; i < cells.size(); i += 2) {
    Add(&cells[i], &below);
    contest.Offer(0, i / 2, SplitKind::kMissingLeft, below, own, below);
  }
  FoundSplit found = contest.Winner(node, scorer.Score(own), penalties);
  if (!contest.has_winner()) found.left = found.right = {0.0f};
  return found;
}

std::optional<FoundSplit> SearchDense(const DenseSearch& search, int32_t node,
                                      size_t begin, size_t end) {
  const Penalties& penalties = search.penalties;
  if (search.logits == 1) {
    const ScalarScorer scorer(penalties.l1, penalties.l2);
    return DenseSearcher(search, scorer, node).Run(begin, end);
  }
  VectorScorer scorer(search.logits, search.hessians, penalties.l2);
  return DenseSearcher(search, std::move(scorer), node).Run(begin, end);
}

Status SearchSparse(const SparseSummary& summary, NodeRange range,
                    const Penalties& penalties,
                    std::vector<FoundSplit>* found) {
  SparseNode node;
  for (size_t i = 0; i < summary.values.size(); ++i) {
    TFCO_RETURN_IF_ERROR(CheckSparseEntry(summary, range, i));
    const int32_t* const index = summary.indices + 4 * i;
    ScalarSums& cell = node[index[1]][index[2]];
    if (index[3] < 2) cell[index[3]] = summary.values[i];
    if (i + 1 < summary.values.size() && index[4] == index[0]) continue;
    SearchSparseNode(index[0], node, summary.buckets, penalties, found);
    node.clear();
  }
  return {};
}

}  // namespace tfco
