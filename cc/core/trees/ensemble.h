// A TreeEnsemble of TensorFlow 2.8.4: all that its bytes say, and beside that a
// form to serve from.

#ifndef TFCO_CC_CORE_TREES_ENSEMBLE_H_
#define TFCO_CC_CORE_TREES_ENSEMBLE_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "cc/core/status.h"
#include "cc/core/trees/forest.h"
#include "cc/core/trees/schema.h"
#include "cc/core/trees/shared_list.h"

namespace tfco {

// Protobuf's own limit. It also keeps every position within 31 bits.
inline constexpr size_t kMaxEnsembleBytes = (size_t{1} << 31) - 1;

// Copying takes constant time, and so does changing the last tree, whatever the
// number of others. Copies follow the rules of shared_list.h.
//
// A call that fails or throws may leave half a change behind. So change a copy,
// as EnsembleStore::Update does.
class Ensemble {
 public:
  // Validates untrusted bytes and fills an empty ensemble, in linear time.
  // Weights are applied here, under the caller's mode for subnormals.
  Status Parse(std::string_view serialized);

  // The bytes that were parsed; after any change, the canonical ones.
  std::string Serialize() const;

  const Forest& forest() const { return forest_; }

  // There may be fewer entries than trees, or more.
  bool has_tree_metadata(size_t i) const { return i < tree_metadata_.size(); }
  const proto::TreeMetadata& tree_metadata(size_t i) const {
    return *tree_metadata_[i];
  }
  // Fails unless every tree has an entry in tree_metadata.
  Status CheckTreeMetadata() const;

  proto::GrowingMetadata growing_metadata() const {
    return growing_metadata_.value_or(proto::GrowingMetadata());
  }

  proto::Tree DecodeTree(size_t index) const;

  // Fails for a tree that Parse would refuse.
  Status ReplaceTree(size_t index, const proto::Tree& tree);

  // Appends a tree of one leaf, the weight 1 and empty metadata, each to its
  // own list.
  Status AppendTree(const proto::Leaf& leaf);

  void SetTreeMetadata(size_t index, proto::TreeMetadata metadata);
  void SetGrowingMetadata(proto::GrowingMetadata metadata);

 private:
  class TreeBuilder;

  Status ParseTree(std::string_view bytes);

  // The fields of the message. Each tree is kept in its canonical encoding,
  // which is a tenth the size of its decoded nodes and ready to be serialized.
  SharedList<std::shared_ptr<const std::string>> trees_;
  AppendOnlyList<float> tree_weights_;
  SharedList<std::shared_ptr<const proto::TreeMetadata>> tree_metadata_;
  std::optional<proto::GrowingMetadata> growing_metadata_;
  std::shared_ptr<const std::string> unknown_fields_;

  std::shared_ptr<const std::string> parsed_bytes_;  // Until the first change.
  Forest forest_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_ENSEMBLE_H_
