// Writes a sketch, and reads one from bytes that cannot be trusted.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "cc/core/plain_zero.h"
#include "cc/core/quantiles/packed_rows.h"
#include "cc/core/quantiles/sketch.h"

namespace tfco {
namespace {

// Sums of the same weights in another order differ by less than this factor.
constexpr double kRoundingSlack = 1.001;

template <typename Value>
bool IsStorable(Value value) {
  const Value plain = WithPlainZero(value);
  return !std::isnan(value) && std::memcmp(&value, &plain, sizeof value) == 0;
}

bool InRange(double number, double low, double high) {
  return (number >= low) & (number <= high);
}

template <typename Value>
bool ReadRowsOfVersion1(ByteReader* reader, Summary<Value, double>* rows) {
  uint64_t size;
  if (!reader->Read(&size)) return false;
  while (rows->size() < size) {
    auto& row = rows->emplace_back();
    if (!(reader->Read(&row.value) && reader->Read(&row.weight) &&
          reader->Read(&row.min_rank) && reader->Read(&row.max_rank))) {
      return false;
    }
  }
  return true;
}

// Whether values ascend, ranks lie within the total and no gap is too wide.
template <typename Value>
bool IsSummary(const Summary<Value, double>& rows, double tolerance) {
  const double total = rows.back().max_rank;
  if (!InRange(total, std::numeric_limits<double>::min(),
               kMaxSketchWeight * kRoundingSlack)) {
    return false;
  }
  const double max_rank = total * kRoundingSlack;
  const double max_gap = total * (tolerance + kRoundingSlack - 1);
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto& row = rows[i];
    if (!IsStorable(row.value) || !InRange(row.weight, 0, max_rank) ||
        !InRange(row.min_rank, 0, max_rank) ||
        !InRange(row.max_rank, 0, max_rank) ||
        (i > 0 &&
         (row.value <= rows[i - 1].value || Gap(rows[i - 1], row) > max_gap))) {
      return false;
    }
  }
  return true;
}

}  // namespace

template <typename Value>
void QuantileSketch<Value>::Write(ByteWriter* writer) const {
  writer->Write(count_);
  writer->Write(missing_count_);
  writer->WriteArray(chunk_);
  writer->WriteArray(chunk_weights_);
  writer->Write<uint8_t>(levels_.size());
  const Rows no_rows;
  for (const auto& rows : levels_) {
    WritePackedRows(rows ? *rows : no_rows, epsilon_, writer);
  }
}

template <typename Value>
Status QuantileSketch<Value>::Read(ByteReader* reader, uint32_t version) {
  QuantileSketch read(epsilon_);
  uint8_t num_levels = 0;
  bool whole =
      reader->Read(&read.count_) && reader->Read(&read.missing_count_) &&
      reader->ReadArray(&read.chunk_) &&
      reader->ReadArray(&read.chunk_weights_) && reader->Read(&num_levels);
  while (whole && read.levels_.size() < num_levels) {
    Rows rows;
    whole = version == 1 ? ReadRowsOfVersion1(reader, &rows)
                         : ReadPackedRows(reader, &rows);
    read.levels_.push_back(
        rows.empty() ? nullptr : std::make_shared<const Rows>(std::move(rows)));
  }
  if (!whole) return Status::Invalid("the sketch is cut short");
  read.chunk_weight_ = read.chunk_weights_.empty()
                           ? read.chunk_.size()
                           : std::accumulate(read.chunk_weights_.begin(),
                                             read.chunk_weights_.end(), 0.0);
  TFCO_RETURN_IF_ERROR(read.Validate());
  *this = std::move(read);
  return {};
}

// Checks what the bound on the error rests on.
template <typename Value>
Status QuantileSketch<Value>::Validate() const {
  const auto is_weight = [](double weight) {
    return InRange(weight, std::numeric_limits<double>::min(),
                   kMaxSketchWeight);
  };
  if (chunk_.size() > chunk_size() ||
      !(chunk_weights_.empty() || chunk_weights_.size() == chunk_.size()) ||
      !std::all_of(chunk_.begin(), chunk_.end(), IsStorable<Value>) ||
      !std::all_of(chunk_weights_.begin(), chunk_weights_.end(), is_weight)) {
    return Status::Invalid("the sketch's ", chunk_.size(),
                           " buffered values and ", chunk_weights_.size(),
                           " weights are not valid");
  }
  if (levels_.size() > kMaxSketchLevels) {
    return Status::Invalid("the sketch has ", levels_.size(), " levels");
  }
  uint64_t least_count = chunk_.size();
  for (size_t level = 0; level < levels_.size(); ++level) {
    if (!levels_[level]) continue;
    least_count += levels_[level]->size();
    if (!IsSummary(*levels_[level], thinning().ToleranceAt(level))) {
      return Status::Invalid("level ", level,
                             " of the sketch is not a valid summary");
    }
  }
  if (count_ < least_count ||
      __uint128_t{count_} + missing_count_ > kMaxSketchValues ||
      total_weight() > kMaxSketchWeight * kRoundingSlack) {
    return Status::Invalid("the sketch's totals are not valid: ", count_,
                           " values, ", missing_count_, " missing, weight ",
                           total_weight());
  }
  return {};
}

template void QuantileSketch<float>::Write(ByteWriter*) const;
template Status QuantileSketch<float>::Read(ByteReader*, uint32_t);
template Status QuantileSketch<float>::Validate() const;
template void QuantileSketch<double>::Write(ByteWriter*) const;
template Status QuantileSketch<double>::Read(ByteReader*, uint32_t);
template Status QuantileSketch<double>::Validate() const;
template void QuantileSketch<int64_t>::Write(ByteWriter*) const;
template Status QuantileSketch<int64_t>::Read(ByteReader*, uint32_t);
template Status QuantileSketch<int64_t>::Validate() const;

}  // namespace tfco
