#include "cc/core/trees/forest.h"

#include <algorithm>
#include <map>
#include <utility>

namespace tfco {

// What the trees of a forest and of all its copies read. It only grows, so
// nothing is copied for an update or undone after a failed one. Widths enter
// before the columns that need them.
struct Forest::Catalog {
  void Need(uint32_t feature, uint32_t width) {
    uint32_t& widest = widest_by_feature[feature];
    if (width <= widest) return;
    needed_widths.push_back({feature, width});
    widest = width;
  }

  std::map<uint32_t, uint32_t> widest_by_feature;
  AppendOnlyList<NeededWidth> needed_widths;
  SweepPlanner planner;
};

void Forest::Set(Tree tree) {
  if (!catalog_) catalog_ = std::make_shared<Catalog>();
  for (const Node& node : tree.nodes()) {
    if (!node.is_reached) continue;
    if (node.is_leaf()) {
      smallest_leaf_ = std::min<size_t>(smallest_leaf_, node.value_size);
      largest_leaf_ = std::max<size_t>(largest_leaf_, node.value_size);
    } else {
      catalog_->Need(node.feature, node.dimension + 1);
    }
  }
  SweptTree swept = catalog_->planner.Plan(tree);
  const auto forms =
      std::make_shared<const Forms>(Forms{std::move(tree), std::move(swept)});
  const Tree& stored = forms->walked;
  const TreeEntrance entrance = {
      &stored.root(), stored.weighted_values().data(), stored.depth()};
  trees_.Set(stored.index(), {entrance, forms});
  needed_widths_ = catalog_->needed_widths;
  columns_ = catalog_->planner.columns();
}

bool Forest::Fits(Span<const Feature> features, size_t leaf_size) const {
  for (const auto [feature, width] : needed_widths_) {
    if (feature >= features.size() || width > features[feature].width) {
      return false;
    }
  }
  return empty() || (smallest_leaf_ == leaf_size && largest_leaf_ == leaf_size);
}

}  // namespace tfco
