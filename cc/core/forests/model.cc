#include "cc/core/forests/model.h"

#include <limits>
#include <numeric>

#include "cc/core/bucketize/search.h"
#include "cc/core/envelope.h"

namespace tfco::forests {
namespace {

constexpr Envelope kEnvelope = {"forest", "TFCOTREE", 4, 1};

// Calls `visit` on each array in the stored order, until it returns false.
template <typename AnyModel, typename Visit>
bool ForEachArray(AnyModel& m, const Visit& visit) {
  return visit(m.head.base) && visit(m.column_features) &&
         visit(m.column_sizes) && visit(m.boundaries) && visit(m.tree_sizes) &&
         visit(m.tree_outputs) && visit(m.kinds) && visit(m.columns) &&
         visit(m.operands) && visit(m.leaf_values) && visit(m.sets) &&
         visit(m.description);
}

uint64_t Total(const std::vector<uint32_t>& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), uint64_t{0});
}

Status CheckSize(const char* array, uint64_t size, uint64_t expected) {
  if (size == expected) return {};
  return Status::Invalid(array, " has ", size, " entries in place of ",
                         expected);
}

Status CheckHead(const Head& head) {
  if (head.score_bytes != 4 && head.score_bytes != 8) {
    return Status::Invalid("a score has ", +head.score_bytes, " bytes");
  }
  if (head.link > Link::kSort) {
    return Status::Invalid("there is no link ", static_cast<int>(head.link));
  }
  if (head.outputs() == 0) return Status::Invalid("it has no output");
  if (head.leaf_width != 1 && head.leaf_width != head.outputs()) {
    return Status::Invalid("a leaf has ", head.leaf_width, " values, for ",
                           head.outputs(), " outputs");
  }
  return {};
}

Status CheckColumns(const Model& model) {
  const std::vector<uint32_t>& features = model.column_features;
  TFCO_RETURN_IF_ERROR(
      CheckSize("column_sizes", model.column_sizes.size(), features.size()));
  TFCO_RETURN_IF_ERROR(CheckSize("boundaries", model.boundaries.size(),
                                 Total(model.column_sizes)));
  const double* boundaries = model.boundaries.data();
  for (size_t i = 0; i < features.size(); ++i) {
    if (features[i] >= model.features ||
        (i > 0 && features[i] <= features[i - 1])) {
      return Status::Invalid("column ", i, " reads feature ", features[i],
                             ", which is out of order or not below ",
                             model.features);
    }
    const size_t size = model.column_sizes[i];
    TFCO_RETURN_IF_ERROR(CheckAscending<double>({boundaries, size}));
    boundaries += size;
  }
  return {};
}

Status CheckTrees(const Model& model) {
  TFCO_RETURN_IF_ERROR(CheckSize("tree_outputs", model.tree_outputs.size(),
                                 model.tree_sizes.size()));
  TFCO_RETURN_IF_ERROR(
      CheckSize("kinds", model.kinds.size(), Total(model.tree_sizes)));
  const Kind* kinds = model.kinds.data();
  for (size_t tree = 0; tree < model.tree_sizes.size(); ++tree) {
    const size_t output = model.tree_outputs[tree];
    if (output + model.head.leaf_width > model.head.outputs()) {
      return Status::Invalid("tree ", tree, " adds to output ", output, " of ",
                             model.head.outputs());
    }
    const size_t size = model.tree_sizes[tree];
    size_t reached = 1;
    for (size_t node = 0; node < reached && reached <= size; ++node) {
      reached += 2 * (kinds[node] != Kind::kLeaf);
    }
    if (reached != size) {
      return Status::Invalid("the ", size, " nodes of tree ", tree,
                             " are not a tree");
    }
    kinds += size;
  }
  return {};
}

Status CheckNodes(const Model& model) {
  const size_t nodes = model.kinds.size();
  TFCO_RETURN_IF_ERROR(CheckSize("columns", model.columns.size(), nodes));
  TFCO_RETURN_IF_ERROR(CheckSize("operands", model.operands.size(), nodes));
  uint64_t leaves = 0, set_bytes = 0;
  for (size_t i = 0; i < nodes; ++i) {
    const Kind kind = model.kinds[i];
    const uint32_t column = model.columns[i], operand = model.operands[i];
    bool is_valid = false;
    if (kind == Kind::kLeaf) {
      ++leaves;
      is_valid = operand <= uint32_t{std::numeric_limits<int32_t>::max()};
    } else if (kind <= Kind::kSet && column < model.column_sizes.size()) {
      is_valid = kind == Kind::kSet ? operand == set_bytes
                                    : operand < model.column_sizes[column];
      if (kind == Kind::kSet) set_bytes += model.SetBytes(column);
    }
    if (!is_valid) {
      return Status::Invalid("node ", i, " has kind ", static_cast<int>(kind),
                             ", column ", column, " and operand ", operand);
    }
  }
  TFCO_RETURN_IF_ERROR(CheckSize("sets", model.sets.size(), set_bytes));
  return CheckSize("leaf_values", model.leaf_values.size(),
                   leaves * model.head.leaf_width);
}

Status ReadBody(std::string_view body, Model* model) {
  ByteReader reader(body);
  Head& head = model->head;
  uint8_t link;
  if (!(reader.Read(&model->features) && reader.Read(&head.leaf_width) &&
        reader.Read(&head.score_bytes) && reader.Read(&link) &&
        reader.Read(&head.divisor) && reader.Read(&head.scale) &&
        ForEachArray(*model, [&](auto& x) { return reader.ReadArray(&x); }))) {
    return Status::Invalid("it ends too early");
  }
  if (reader.remaining() > 0) {
    return Status::Invalid(reader.remaining(), " bytes follow its end");
  }
  head.link = static_cast<Link>(link);
  TFCO_RETURN_IF_ERROR(CheckHead(head));
  TFCO_RETURN_IF_ERROR(CheckColumns(*model));
  TFCO_RETURN_IF_ERROR(CheckTrees(*model));
  return CheckNodes(*model);
}

}  // namespace

Status Model::Parse(std::string_view bytes) {
  if (bytes.size() > kMaxBytes) {
    return Status::Invalid("a forest may have ", kMaxBytes, " bytes, got ",
                           bytes.size());
  }
  Envelope::Contents contents;
  TFCO_RETURN_IF_ERROR(kEnvelope.Open(bytes, &contents));
  const Status status = ReadBody(contents.body, this);
  if (status.ok()) return status;
  return Status::Invalid("the forest is damaged: ", status.message());
}

std::string Model::Serialize() const {
  std::string bytes = kEnvelope.Begin();
  ByteWriter writer(&bytes);
  writer.Write(features);
  writer.Write(head.leaf_width);
  writer.Write(head.score_bytes);
  writer.Write(static_cast<uint8_t>(head.link));
  writer.Write(head.divisor);
  writer.Write(head.scale);
  ForEachArray(*this, [&](const auto& array) {
    writer.WriteArray(array);
    return true;
  });
  Envelope::Seal(&bytes);
  return bytes;
}

}  // namespace tfco::forests
