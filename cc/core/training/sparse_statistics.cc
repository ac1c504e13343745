#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "cc/core/training/statistics.h"

namespace tfco {
namespace {

struct Entry {
  int32_t dimension;
  int32_t bucket;
  int32_t row;
};

// A node's rows, and their entries that are not missing. Both ascend by row.
struct NodeRows {
  std::vector<int32_t> rows;
  std::vector<Entry> entries;
};

Status GroupByNode(const TrainingRows& rows, const SparseFeature& feature,
                   int32_t buckets, std::map<int32_t, NodeRows>* nodes) {
  for (size_t row = 0; row < rows.size(); ++row) {
    (*nodes)[rows.node_ids[row]].rows.push_back(row);
  }
  Entry last = {0, 0, -1};
  for (size_t i = 0; i < feature.values.size(); ++i) {
    const Entry entry = {feature.indices[2 * i + 1], feature.values[i],
                         feature.indices[2 * i]};
    const auto invalid = [&](const auto&... parts) {
      return Status::Invalid("feature_indices[", i, "] is (", entry.row, ", ",
                             entry.dimension, "), ", parts...);
    };
    if (static_cast<size_t>(entry.row) >= rows.size() || entry.dimension < 0 ||
        entry.dimension >= feature.dimensions) {
      return invalid("outside the feature_shape (", rows.size(), ", ",
                     feature.dimensions, ")");
    }
    if (std::tie(entry.row, entry.dimension) <=
        std::tie(last.row, last.dimension)) {
      return invalid("but must come after (", last.row, ", ", last.dimension,
                     ")");
    }
    if (entry.bucket < -1 || entry.bucket > buckets) {
      return Status::Invalid("feature_values must be between -1 and ", buckets,
                             ", which is num_buckets, got ", entry.bucket,
                             " in row ", entry.row, ", column ",
                             entry.dimension);
    }
    last = entry;
    if (entry.bucket == buckets) continue;
    (*nodes)[rows.node_ids[entry.row]].entries.push_back(entry);
  }
  return {};
}

// Statistic `j` of a row.
float Statistic(const TrainingRows& rows, size_t row, size_t j) {
  const size_t gradients = rows.gradients.width;
  return j < gradients ? rows.gradients.row(row)[j]
                       : rows.hessians.row(row)[j - gradients];
}

// The missing buckets of one node. The dimensions that have no entry in it all
// sum the same rows, so they share the last slot.
class MissingSums {
 public:
  MissingSums(const TrainingRows& rows, const NodeRows& node) {
    for (const Entry& entry : node.entries) listed_.push_back(entry.dimension);
    std::sort(listed_.begin(), listed_.end());
    listed_.erase(std::unique(listed_.begin(), listed_.end()), listed_.end());
    sums_.resize(rows.width() * slots());
    auto entry = node.entries.begin();
    for (const int32_t row : node.rows) {
      size_t begin = 0;
      for (; entry != node.entries.end() && entry->row == row; ++entry) {
        const size_t present = SlotOf(entry->dimension);
        Add(rows, row, begin, present);
        begin = present + 1;
      }
      Add(rows, row, begin, slots());
    }
  }

  float at(int32_t dimension, size_t j) const {
    return sums_[j * slots() + SlotOf(dimension)];
  }

 private:
  size_t slots() const { return listed_.size() + 1; }

  size_t SlotOf(int32_t dimension) const {
    const auto [slot, end] =
        std::equal_range(listed_.begin(), listed_.end(), dimension);
    return slot == end ? listed_.size() : slot - listed_.begin();
  }

  void Add(const TrainingRows& rows, size_t row, size_t begin, size_t end) {
    for (size_t j = 0; j < rows.width(); ++j) {
      const float x = Statistic(rows, row, j);
      float* const sums = &sums_[j * slots()];
      for (size_t slot = begin; slot < end; ++slot) sums[slot] += x;
    }
  }

  std::vector<int32_t> listed_;
  std::vector<float> sums_;  // Statistic by statistic.
};

void ListCells(const TrainingRows& rows, int32_t id, NodeRows node,
               int32_t dimensions, int32_t buckets,
               SparseStatistics* statistics) {
  const MissingSums missing(rows, node);
  const auto key = [](const Entry& e) {
    return std::tie(e.dimension, e.bucket);
  };
  std::stable_sort(
      node.entries.begin(), node.entries.end(),
      [&](const Entry& a, const Entry& b) { return key(a) < key(b); });
  const int32_t width = rows.width();
  const auto end = node.entries.end();
  auto entry = node.entries.begin();
  for (int32_t dimension = 0; dimension < dimensions; ++dimension) {
    const auto list = [&](int32_t bucket, int32_t j, float sum) {
      statistics->indices.insert(statistics->indices.end(),
                                 {id, dimension, bucket, j});
      statistics->values.push_back(sum);
    };
    size_t present = 0;
    while (entry != end && entry->dimension == dimension) {
      const auto next = std::find_if(
          entry, end, [&](const Entry& e) { return key(e) != key(*entry); });
      for (int32_t j = 0; j < width; ++j) {
        float sum = 0;
        for (auto e = entry; e != next; ++e) sum += Statistic(rows, e->row, j);
        list(entry->bucket, j, sum);
      }
      present += next - entry;
      entry = next;
    }
    if (present == node.rows.size()) continue;
    for (int32_t j = 0; j < width; ++j) {
      list(buckets, j, missing.at(dimension, j));
    }
  }
}

}  // namespace

Status SumSparse(const TrainingRows& rows, const SparseFeature& feature,
                 int32_t buckets, SparseStatistics* statistics) {
  std::map<int32_t, NodeRows> nodes;
  TFCO_RETURN_IF_ERROR(GroupByNode(rows, feature, buckets, &nodes));
  // Each dimension of each node lists a cell, and each entry at most one more.
  const double cells = static_cast<double>(nodes.size()) * feature.dimensions +
                       feature.values.size();
  if (cells * rows.width() > kMaxStatistics) {
    return Status::Invalid(
        nodes.size(), " nodes, ", feature.dimensions,
        " dimensions in feature_shape and ", feature.values.size(),
        " feature_values, with ", rows.width(),
        " statistics each, exceed the limit of ", kMaxStatistics, " numbers");
  }
  const size_t least = nodes.size() * feature.dimensions * rows.width();
  statistics->indices.reserve(4 * least);
  statistics->values.reserve(least);
  for (auto& [id, node] : nodes) {
    ListCells(rows, id, std::move(node), feature.dimensions, buckets,
              statistics);
  }
  return {};
}

}  // namespace tfco
