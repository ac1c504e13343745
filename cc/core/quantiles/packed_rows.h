// The rows of a summary as bytes, as docs/reference/sketch-bytes.md lays them
// out. Nothing is lost.
//
// Each rank is stored as the number of units by which it exceeds a base that
// the numbers before it give. With a unit of 1, and after a row whose min_rank
// and weight add up to 700:
//
//                min_rank   weight   max_rank
//   rank         950        1        1000
//   base         700        0        951
//   units        250        1        49        4 bytes in place of 24

#ifndef TFCO_CC_CORE_QUANTILES_PACKED_ROWS_H_
#define TFCO_CC_CORE_QUANTILES_PACKED_ROWS_H_

#include <cstdint>

#include "cc/core/bytes.h"
#include "cc/core/quantiles/compaction.h"
#include "cc/core/quantiles/summary.h"

namespace tfco {
namespace internal {

constexpr double kPlainRanks = 0;   // In place of a unit.
constexpr uint64_t kPlainRank = 0;  // In place of a code.

// Seven bits to a byte, lowest first. The top bit says that more follow.
inline void WriteVarint(uint64_t number, ByteWriter* writer) {
  for (; number >= 0x80; number >>= 7) writer->Write<uint8_t>(number | 0x80);
  writer->Write<uint8_t>(number);
}

inline size_t VarintSize(uint64_t number) {
  return (63 - __builtin_clzll(number | 1)) / 7 + 1;
}

inline bool ReadVarint(ByteReader* reader, uint64_t* number) {
  *number = 0;
  uint8_t byte;
  for (int shift = 0; shift < 63 && reader->Read(&byte); shift += 7) {
    *number |= uint64_t{byte & 0x7Fu} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

inline double DecodeRank(double base, uint64_t code, double unit) {
  return base + (code - 1) * unit;
}

// One more than the number of units, or kPlainRank if none gives `rank`.
inline uint64_t EncodeRank(double base, double rank, double unit) {
  const double units = (rank - base) / unit;
  if (!(units >= 0 && units < 0x1p53)) return kPlainRank;
  const uint64_t code = static_cast<int64_t>(units) + 1;
  return DecodeRank(base, code, unit) == rank ? code : kPlainRank;
}

// Calls `visit(base, rank)` for row i, in the stored order. It may assign to
// the rank.
template <typename Rows, typename Visit>
void VisitRanks(Rows& rows, size_t i, const Visit& visit) {
  auto& row = rows[i];
  visit(i > 0 ? rows[i - 1].MinWeightThrough() : 0, row.min_rank);
  visit(0, row.weight);
  visit(row.MinWeightThrough(), row.max_rank);
}

// Whichever is shortest: plain ranks, whole ones, or those of a compaction.
template <typename Value>
double BestUnit(const Summary<Value, double>& rows, double epsilon) {
  double best = kPlainRanks;
  size_t least = rows.size() * 3 * sizeof(double);
  for (const double unit : {1.0, RankUnit(rows.back().max_rank, epsilon)}) {
    size_t size = 0;
    for (size_t i = 0; i < rows.size() && size < least; ++i) {
      VisitRanks(rows, i, [&](double base, double rank) {
        const uint64_t code = EncodeRank(base, rank, unit);
        size += VarintSize(code) + (code == kPlainRank ? sizeof rank : 0);
      });
    }
    if (size < least) best = unit, least = size;
  }
  return best;
}

}  // namespace internal

template <typename Value>
void WritePackedRows(const Summary<Value, double>& rows, double epsilon,
                     ByteWriter* writer) {
  using namespace internal;
  WriteVarint(rows.size(), writer);
  if (rows.empty()) return;
  const double unit = BestUnit(rows, epsilon);
  writer->Write(unit);
  const auto write_rank = [&](double base, double rank) {
    if (unit == kPlainRanks) return writer->Write(rank);
    const uint64_t code = EncodeRank(base, rank, unit);
    WriteVarint(code, writer);
    if (code == kPlainRank) writer->Write(rank);
  };
  for (size_t i = 0; i < rows.size(); ++i) {
    writer->Write(rows[i].value);
    VisitRanks(rows, i, write_rank);
  }
}

// Returns false if the bytes are cut short. The rows may hold any numbers.
template <typename Value>
bool ReadPackedRows(ByteReader* reader, Summary<Value, double>* rows) {
  using namespace internal;
  uint64_t size;
  double unit = kPlainRanks;
  bool whole = ReadVarint(reader, &size) && (size == 0 || reader->Read(&unit));
  const auto read_rank = [&](double base, double& rank) {
    uint64_t code = kPlainRank;
    if (unit != kPlainRanks) whole &= ReadVarint(reader, &code);
    if (code == kPlainRank) {
      whole &= reader->Read(&rank);
    } else {
      rank = DecodeRank(base, code, unit);
    }
  };
  while (whole && rows->size() < size) {
    rows->push_back({});
    whole = reader->Read(&rows->back().value);
    VisitRanks(*rows, rows->size() - 1, read_rank);
  }
  return whole;
}

}  // namespace tfco

#endif  // TFCO_CC_CORE_QUANTILES_PACKED_ROWS_H_
