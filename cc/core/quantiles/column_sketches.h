// What a tfco.QuantileSketch holds: one sketch for each column, of a type
// chosen at run time, and their bytes (docs/reference/sketch-bytes.md).

#ifndef TFCO_CC_CORE_QUANTILES_COLUMN_SKETCHES_H_
#define TFCO_CC_CORE_QUANTILES_COLUMN_SKETCHES_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "cc/core/quantiles/sketch.h"

namespace tfco {

constexpr int64_t kMaxSketchColumns = 1 << 20;

// The numbers are stored.
enum class ValueType : uint8_t { kFloat32 = 1, kFloat64 = 2, kInt64 = 3 };

struct SketchOptions {
  ValueType type;
  double epsilon;
  // 0 pools all values in one sketch, with no column axis.
  int64_t num_columns;

  Status Check() const;
};

using SketchValues =
    std::variant<Span<const float>, Span<const double>, Span<const int64_t>>;

// Rows of values, one for each column. Each weight covers an equal run of them,
// which is one value or whole rows.
struct SketchBatch {
  SketchValues values;
  Span<const double> weights;
  Span<const int64_t> weights_shape = {};  // For messages.
};

// A method that returns an error, or whose allocation fails, changes nothing.
class ColumnSketches {
 public:
  // `options` must pass their check.
  explicit ColumnSketches(const SketchOptions& options);

  const SketchOptions& options() const { return options_; }
  size_t size() const { return std::max<int64_t>(options_.num_columns, 1); }

  // Calls `visitor` with the std::vector of QuantileSketch.
  template <typename Visitor>
  auto Visit(const Visitor& visitor) const {
    return std::visit(visitor, columns_);
  }

  // Refuses bad weights and values that the type cannot hold exactly.
  Status CheckBatch(const SketchBatch& batch) const;
  class Update;

  // `other` must not be this object.
  Status Merge(const ColumnSketches& other);

  // As QuantileSketch::Compact. Threads may work on different columns.
  void Compact(size_t column, bool keep_exact);

  // Fills one column of `ranks` with the share of that column's weight at or
  // below each of its `values`. Both hold whole rows.
  void Ranks(size_t column, const SketchValues& values,
             Span<double> ranks) const;

  // Refuses integers past 2^53.
  Status WidenToFloat64();

  std::string Serialize() const;
  // Both take untrusted bytes. Restore demands this object's options.
  static Status ReadOptions(std::string_view bytes, SketchOptions* options);
  Status Restore(std::string_view bytes);

 private:
  template <typename Value>
  using Columns = std::vector<QuantileSketch<Value>>;

  SketchOptions options_;
  std::variant<Columns<float>, Columns<double>, Columns<int64_t>> columns_;
};

// Adds a checked batch to all columns or to none: first Prepare each column,
// then Commit each. Threads may work on different columns.
class ColumnSketches::Update {
 public:
  Update(const SketchBatch& batch, ColumnSketches* sketches);

  // Does all that may run out of memory, and changes no content.
  void Prepare(size_t column);
  void Commit(size_t column) noexcept;

 private:
  // A column's updated copy, or null if it has room to take the batch in place.
  template <typename Value>
  using Staged = std::vector<std::unique_ptr<QuantileSketch<Value>>>;

  // Calls `visitor(sketch, staged copy, values)`.
  template <typename Visitor>
  void VisitColumn(size_t column, const Visitor& visitor);

  const SketchBatch batch_;
  ColumnSketches& sketches_;
  std::variant<Staged<float>, Staged<double>, Staged<int64_t>> staged_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_COLUMN_SKETCHES_H_
