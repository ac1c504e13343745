#include "cc/core/trees/debug_output.h"

#include <vector>

#include "cc/core/trees/schema.h"

namespace tfco {

Status AppendDebugOutput(const Forest& forest, Span<const Feature> features,
                         size_t row, std::string* output) {
  proto::DebugOutput message;
  std::vector<const Node*> entered;
  float earlier_trees = 0;
  for (size_t index = 0; index < forest.size(); ++index) {
    const Tree& tree = forest[index];
    const Node* leaf = &tree.root();
    entered.assign(index == 0 ? 1 : 0, leaf);
    TFCO_RETURN_IF_ERROR(tree.Walk(
        features, row, &leaf, [&](const Node& split, const Node& child) {
          message.feature_ids.push_back(split.is_categorical() ? 0
                                                               : split.feature);
          entered.push_back(&child);
        }));
    float logit = earlier_trees;
    for (const Node* node : entered) {
      const Span<const float> value = tree.weighted_value(*node);
      if (value.size() != 1) {
        return Status::Invalid(tree.Describe(*node), " needs one value in ",
                               node->is_leaf() ? "leaf" : "original_leaf",
                               ", but has ", value.size(), " (row ", row, ")");
      }
      logit = value[0] + earlier_trees;
      // The bias is reported as it is: adding it to +0 would lose a -0.
      message.logits_path.push_back(node == &tree.root() ? value[0] : logit);
    }
    earlier_trees = logit;
    message.leaf_node_ids.push_back(tree.id(*leaf));
  }
  wire::Encode(message, output);
  return {};
}

}  // namespace tfco
