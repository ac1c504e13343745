#include "cc/core/quantiles/column_sketches.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>
#include <type_traits>

#include "cc/core/envelope.h"
#include "cc/core/quantiles/ranks.h"

namespace tfco {
namespace {

constexpr Envelope kEnvelope = {"quantile sketch", "TFQS", /*version_bytes=*/1,
                                kSketchFormat};

const char* Name(ValueType type) {
  return type == ValueType::kFloat32   ? "float32"
         : type == ValueType::kFloat64 ? "float64"
                                       : "int64";
}

Status CheckSameOptions(const char* name, const SketchOptions& theirs,
                        const SketchOptions& ours) {
  const auto differs = [name](const char* option, auto theirs, auto ours) {
    return Status::Invalid(name, " has ", option, " ", theirs,
                           ", but this sketch has ", ours);
  };
  if (theirs.type != ours.type) {
    return differs("dtype", Name(theirs.type), Name(ours.type));
  }
  if (theirs.epsilon != ours.epsilon) {
    return differs("epsilon", theirs.epsilon, ours.epsilon);
  }
  if (theirs.num_columns != ours.num_columns) {
    return differs("num_columns", theirs.num_columns, ours.num_columns);
  }
  return {};
}

template <typename To, typename From>
bool ConvertsExactly(From value) {
  if constexpr (std::is_integral_v<To> == std::is_integral_v<From>) {
    return sizeof(To) >= sizeof(From) || static_cast<To>(value) == value ||
           value != value;
  } else if constexpr (std::is_integral_v<To>) {
    return value >= -0x1p63 && value < 0x1p63 && std::trunc(value) == value;
  } else {
    const To rounded = value;
    return rounded < 0x1p63 && static_cast<From>(rounded) == value;
  }
}

template <typename Value, typename Input>
Status CheckColumns(const std::vector<QuantileSketch<Value>>& columns,
                    ValueType type, Span<const Input> values,
                    Span<const double> weights) {
  if (values.empty()) return {};
  for (const Input value : values) {
    if (ConvertsExactly<Value>(value)) continue;
    return Status::Invalid("values holds ", std::setprecision(17), value,
                           ", which ", Name(type),
                           " cannot hold exactly: cast the values or choose "
                           "another dtype for the sketch");
  }
  const size_t num_rows = values.size() / columns.size();
  const double most_weight =
      std::accumulate(weights.begin(), weights.end(), 0.0) *
      std::max<size_t>(num_rows / weights.size(), 1);
  for (const QuantileSketch<Value>& sketch : columns) {
    TFCO_RETURN_IF_ERROR(sketch.CheckRoom(num_rows, most_weight));
  }
  return {};
}

// Adds values[column], values[column + stride] and so on.
template <typename Value, typename Input>
void AddStrided(Span<const Input> values, Span<const double> weights,
                size_t column, size_t stride, QuantileSketch<Value>* sketch) {
  if (values.empty()) return;
  constexpr size_t kBlockSize = 1024;
  Value block[kBlockSize];
  double block_weights[kBlockSize];
  const size_t num_rows = values.size() / stride;
  const size_t values_per_weight = values.size() / weights.size();
  for (size_t row = 0; row < num_rows; row += kBlockSize) {
    const size_t count = std::min(kBlockSize, num_rows - row);
    const size_t first = row * stride + column;
    for (size_t i = 0; i < count; ++i) block[i] = values[first + i * stride];
    if (weights.size() == 1) {
      sketch->Add({block, count}, weights);
    } else if (weights.size() == num_rows) {
      sketch->Add({block, count}, weights.subspan(row, count));
    } else {
      for (size_t i = 0; i < count; ++i) {
        block_weights[i] = weights[(first + i * stride) / values_per_weight];
      }
      sketch->Add({block, count}, {block_weights, count});
    }
  }
}

// Checks the frame, reads the options and leaves `body` at the first column.
Status Open(std::string_view bytes, SketchOptions* options, ByteReader* body,
            uint32_t* version) {
  Envelope::Contents contents;
  TFCO_RETURN_IF_ERROR(kEnvelope.Open(bytes, &contents));
  *body = ByteReader(contents.body);
  *version = contents.version;
  uint8_t type = 0;
  if (!body->Read(&type) || !body->Read(&options->epsilon) ||
      !body->Read(&options->num_columns)) {
    return Status::Invalid("the sketch is cut short");
  }
  options->type = static_cast<ValueType>(type);
  TFCO_RETURN_IF_ERROR(options->Check());
  // So that a few bytes cannot make the reader allocate for many columns.
  if (options->num_columns > static_cast<int64_t>(body->remaining())) {
    return Status::Invalid("the sketch of ", options->num_columns,
                           " columns is cut short");
  }
  return {};
}

}  // namespace

Status SketchOptions::Check() const {
  if (type < ValueType::kFloat32 || type > ValueType::kInt64) {
    return Status::Invalid("the sketch has the unknown dtype ",
                           static_cast<int>(type));
  }
  if (num_columns < 0) {
    return Status::Invalid("num_columns must not be negative, got ",
                           num_columns);
  }
  if (num_columns > kMaxSketchColumns) {
    return Status::Invalid("num_columns may be at most ", kMaxSketchColumns,
                           ", got ", num_columns);
  }
  return CheckEpsilon(epsilon);
}

ColumnSketches::ColumnSketches(const SketchOptions& options)
    : options_(options) {
  if (options.type == ValueType::kFloat64) columns_ = Columns<double>();
  if (options.type == ValueType::kInt64) columns_ = Columns<int64_t>();
  std::visit(
      [&](auto& columns) {
        columns.reserve(size());
        while (columns.size() < size()) columns.emplace_back(options.epsilon);
      },
      columns_);
}

Status ColumnSketches::CheckBatch(const SketchBatch& batch) const {
  TFCO_RETURN_IF_ERROR(CheckWeights(batch.weights, batch.weights_shape));
  return std::visit(
      [&](const auto& columns, auto values) {
        return CheckColumns(columns, options_.type, values, batch.weights);
      },
      columns_, batch.values);
}

ColumnSketches::Update::Update(const SketchBatch& batch,
                               ColumnSketches* sketches)
    : batch_(batch), sketches_(*sketches) {
  sketches->Visit([&](const auto& columns) {
    using Value = typename std::decay_t<decltype(columns[0])>::value_type;
    staged_ = Staged<Value>(columns.size());
  });
}

template <typename Visitor>
void ColumnSketches::Update::VisitColumn(size_t column,
                                         const Visitor& visitor) {
  std::visit(
      [&](auto& columns, auto values) {
        using Value = typename std::decay_t<decltype(columns[0])>::value_type;
        visitor(columns[column], std::get<Staged<Value>>(staged_)[column],
                values);
      },
      sketches_.columns_, batch_.values);
}

void ColumnSketches::Update::Prepare(size_t column) {
  VisitColumn(column, [&](auto& sketch, auto& staged, auto values) {
    const Span<const double> weights = batch_.weights;
    const bool weighted = weights.size() != 1 || weights[0] != 1;
    if (sketch.Reserve(values.size() / sketches_.size(), weighted)) return;
    staged = std::make_unique<std::decay_t<decltype(sketch)>>(sketch);
    AddStrided(values, weights, column, sketches_.size(), staged.get());
  });
}

void ColumnSketches::Update::Commit(size_t column) noexcept {
  VisitColumn(column, [&](auto& sketch, auto& staged, auto values) {
    if (staged) {
      sketch = std::move(*staged);
    } else {
      AddStrided(values, batch_.weights, column, sketches_.size(), &sketch);
    }
  });
}

Status ColumnSketches::Merge(const ColumnSketches& other) {
  TFCO_RETURN_IF_ERROR(CheckSameOptions("other", other.options_, options_));
  return std::visit(
      [&](auto& ours) -> Status {
        const auto& theirs =
            std::get<std::decay_t<decltype(ours)>>(other.columns_);
        for (size_t i = 0; i < size(); ++i) {
          TFCO_RETURN_IF_ERROR(ours[i].CheckMergeable(theirs[i]));
        }
        if (size() == 1) {  // Merge is all or nothing by itself.
          ours[0].Merge(theirs[0]);
          return {};
        }
        auto merged = ours;
        for (size_t i = 0; i < size(); ++i) merged[i].Merge(theirs[i]);
        ours = std::move(merged);
        return {};
      },
      columns_);
}

void ColumnSketches::Compact(size_t column, bool keep_exact) {
  std::visit([&](auto& columns) { columns[column].Compact(keep_exact); },
             columns_);
}

void ColumnSketches::Ranks(size_t column, const SketchValues& values,
                           Span<double> ranks) const {
  std::visit(
      [&](const auto& columns, auto inputs) {
        const RankTable table(columns[column].FinalSummary());
        for (size_t i = column; i < inputs.size(); i += columns.size()) {
          ranks[i] = table.ShareThrough(inputs[i]);
        }
      },
      columns_, values);
}

Status ColumnSketches::WidenToFloat64() {
  Columns<double> wide;
  TFCO_RETURN_IF_ERROR(Visit([&](const auto& columns) -> Status {
    using Value = typename std::decay_t<decltype(columns[0])>::value_type;
    for (const auto& sketch : columns) {
      if constexpr (std::is_integral_v<Value>) {
        const double ends[] = {0, 1};
        Value extremes[2];
        sketch.Quantiles({ends, 2}, {extremes, 2});
        for (const Value value : extremes) {
          if (value >= -(Value{1} << 53) && value <= Value{1} << 53) continue;
          return Status::Invalid("the sketch reaches ", value,
                                 ", and float64 cannot hold exactly all "
                                 "integers past 2^53");
        }
      }
      wide.push_back(sketch.AsDoubles());
    }
    return {};
  }));
  columns_ = std::move(wide);
  options_.type = ValueType::kFloat64;
  return {};
}

std::string ColumnSketches::Serialize() const {
  std::string bytes = kEnvelope.Begin();
  ByteWriter writer(&bytes);
  writer.Write(static_cast<uint8_t>(options_.type));
  writer.Write(options_.epsilon);
  writer.Write(options_.num_columns);
  Visit([&](const auto& columns) {
    for (const auto& sketch : columns) sketch.Write(&writer);
  });
  Envelope::Seal(&bytes);
  return bytes;
}

Status ColumnSketches::ReadOptions(std::string_view bytes,
                                   SketchOptions* options) {
  ByteReader body({});
  uint32_t version;
  return Open(bytes, options, &body, &version);
}

Status ColumnSketches::Restore(std::string_view bytes) {
  SketchOptions stored;
  ByteReader body({});
  uint32_t version = 0;
  TFCO_RETURN_IF_ERROR(Open(bytes, &stored, &body, &version));
  TFCO_RETURN_IF_ERROR(CheckSameOptions("the stored sketch", stored, options_));
  ColumnSketches read(options_);
  TFCO_RETURN_IF_ERROR(std::visit(
      [&](auto& columns) -> Status {
        for (auto& sketch : columns) {
          TFCO_RETURN_IF_ERROR(sketch.Read(&body, version));
        }
        return {};
      },
      read.columns_));
  if (body.remaining() > 0) {
    return Status::Invalid("the sketch is followed by ", body.remaining(),
                           " stray bytes");
  }
  *this = std::move(read);
  return {};
}

}  // namespace tfco
