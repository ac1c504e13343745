// The stored form of a forest, which trees/_packed.py writes and
// docs/reference/formats.md describes.
//
// No rule of the library that trained it is left. A value falls in a bucket of
// its column, and a split looks at that bucket alone. With n boundaries, the
// bucket is the number of boundaries below the value, and n + 1 for NaN.

#ifndef TFCO_CC_CORE_FORESTS_MODEL_H_
#define TFCO_CC_CORE_FORESTS_MODEL_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cc/core/status.h"

namespace tfco::forests {

// It keeps every count and offset of a forest below 2^31, and the numbers of
// its nodes and buckets below 2^28.
inline constexpr size_t kMaxBytes = (size_t{1} << 31) - 1;

enum class Kind : uint8_t {
  kLeaf,          // The operand is its id.
  kMissingLeft,   // Buckets above the operand go right, except that of NaN.
  kMissingRight,  // Buckets above the operand go right.
  kSet,  // The operand is an offset in `sets`. Buckets with a set bit go right.
};

enum class Link : uint8_t {
  kIdentity,
  kSigmoid,
  kSoftmax,
  kExp,
  kSoftplus,
  kSignedSquare,
  kStep,
  kSort,
};

// What is done with the leaves that a row reaches. They are added to `base` in
// the order of the trees. That sum over `divisor` is the raw score, and
// link(scale * raw) is the value.
struct Head {
  size_t outputs() const { return base.size(); }

  uint8_t score_bytes = 4;  // The arithmetic is in float, or with 8 in double.
  Link link = Link::kIdentity;
  uint32_t leaf_width = 1;  // 1, or the number of outputs.
  double divisor = 1;
  double scale = 1;
  std::vector<double> base;
};

struct Model {
  // Takes untrusted bytes. If it succeeds, all that these comments say holds.
  Status Parse(std::string_view bytes);
  std::string Serialize() const;

  // The size of a set, which has a bit for each bucket, lowest bit first.
  size_t SetBytes(size_t column) const {
    return (size_t{column_sizes[column]} + 2 + 7) / 8;
  }

  uint32_t features = 0;
  Head head;

  // A column is a feature that some split reads. Both its features and each
  // one's boundaries ascend.
  std::vector<uint32_t> column_features;
  std::vector<uint32_t> column_sizes;
  std::vector<double> boundaries;

  std::vector<uint32_t> tree_sizes;
  std::vector<uint32_t> tree_outputs;  // The first that its leaves add to.

  // The nodes, tree by tree and breadth first. So the children of a tree's
  // split k are its nodes 2k + 1 and 2k + 2, and no bytes can spell a cycle.
  std::vector<Kind> kinds;
  std::vector<uint32_t> columns;
  std::vector<uint32_t> operands;

  std::vector<double> leaf_values;  // In the order of the nodes, as are `sets`.
  std::vector<uint8_t> sets;
  std::string description;  // JSON, for Python.
};

}  // namespace tfco::forests

#endif  // TFCO_CC_CORE_FORESTS_MODEL_H_
