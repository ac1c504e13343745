#include "cc/core/bucketize/table.h"

#include <limits>
#include <utility>

#include "cc/core/simd/routines.h"

namespace tfco {
namespace {

// Pairs of neighboring boundaries that differ, evenly spaced by rank. A map is
// judged by how many of them it puts in one cell.
template <typename T>
struct Neighbors {
  static constexpr size_t kSize = 64;

  // The boundaries are not all equal.
  explicit Neighbors(Span<const T> boundaries) {
    const T* const begin = boundaries.begin();
    const T* const top =
        std::lower_bound(begin, boundaries.end(), boundaries.back());
    const T* next = begin;
    for (size_t i = 0; i < kSize; ++i) {
      const T* const at = begin + (top - begin) * (2 * i + 1) / (2 * kSize);
      next = std::max(next, at + 1);
      if (*next == *at) next = std::upper_bound(next, top, *at);
      low[i] = *at;
      high[i] = *next;
    }
  }

  T low[kSize], high[kSize];
};

template <typename T>
struct RatedMap {
  CellMap<T> map;
  float cost = std::numeric_limits<float>::infinity();
};

// Gives `map` its best width of cells, and the range that the sample spans. The
// cost is in nanoseconds for each value, beyond that of any table.
template <typename T>
RatedMap<T> Rate(CellMap<T> map, const Neighbors<T>& sample,
                 size_t num_values) {
  constexpr size_t kSize = Neighbors<T>::kSize;
  constexpr float kOpenCost = 8, kFillCost = 1, kCacheCost = 2e-6;
  constexpr int64_t kMaxCells = 1 << 18;
  // Two keys share a cell once the shift drops all the bits that differ.
  uint32_t differing[kSize];
  for (size_t i = 0; i < kSize; ++i) {
    differing[i] = map.Key(sample.low[i]) ^ map.Key(sample.high[i]);
  }
  const auto shared = [&](int32_t shift) {
    int32_t count = 0;
    for (const uint32_t bits : differing) count += bits >> shift == 0;
    return static_cast<float>(count) / kSize;
  };
  const int32_t lowest = map.Key(sample.low[0]);
  const int32_t highest = map.Key(sample.high[kSize - 1]);
  const float cell_cost = kFillCost / num_values + kCacheCost;
  RatedMap<T> best;
  for (map.shift = 0; map.shift < 31; ++map.shift) {
    map.first = lowest >> map.shift;
    map.last = highest >> map.shift;
    const int64_t num_cells = int64_t{map.last} - map.first + 1;
    if (num_cells > std::min<int64_t>(kMaxCells, num_values / 8)) continue;
    const float open_share = shared(map.shift);
    if (open_share > kMaxOpenShare) break;
    // Pairs that nearly share a cell stand for those that the sample misses.
    const float cost =
        kOpenCost * (open_share + shared(map.shift + 1) / kSize) +
        cell_cost * num_cells;
    if (cost < best.cost) best = {map, cost};
  }
  return best;
}

// Tries a few scales around the place where the boundaries are densest. They
// are finite, and not all equal.
template <typename T>
std::optional<CellMap<T>> ChooseMap(Span<const T> boundaries,
                                    size_t num_values) {
  using Limits = std::numeric_limits<float>;
  const Neighbors<T> sample(boundaries);
  // Half the width of three pairs. A whole one could overflow.
  const auto radius = [&](size_t i) {
    return sample.high[i + 1] / 2.0 - sample.low[i - 1] / 2.0;
  };
  size_t densest = 1;
  for (size_t i = 2; i + 1 < sample.kSize; ++i) {
    if (radius(i) < radius(densest)) densest = i;
  }
  RatedMap<T> best;
  for (const double factor : {1, 16, 256, 65536}) {
    CellMap<T> map;
    map.center = sample.low[densest];
    map.scale = std::clamp<double>(factor * radius(densest), Limits::min(),
                                   Limits::max() / 4);
    const RatedMap<T> rated = Rate(map, sample, num_values);
    if (rated.cost < best.cost) best = rated;
  }
  if (std::isinf(best.cost)) return std::nullopt;

  // Reach past the outermost boundaries, unless they are far outliers.
  CellMap<T>& map = best.map;
  const int32_t reach = (map.last - map.first) / 2 + 1;
  const int64_t before = (map.Key(boundaries[0]) >> map.shift) - int64_t{1};
  const int64_t after = (map.Key(boundaries.back()) >> map.shift) + 1;
  map.first = std::max<int64_t>(before, map.first - reach);
  map.last = std::min<int64_t>(after, map.last + reach);
  return map;
}

template <typename T>
Span<const T> FinitePart(Span<const T> boundaries) {
  using Limits = std::numeric_limits<T>;
  const T* const begin =
      std::lower_bound(boundaries.begin(), boundaries.end(), Limits::lowest());
  const T* const end = std::upper_bound(begin, boundaries.end(), Limits::max());
  return {begin, static_cast<size_t>(end - begin)};
}

template <Side kSide, typename T>
size_t LookUpPortably(const DirectTable<T>& table, int32_t nan_bucket,
                      const T* values, int32_t* __restrict buckets,
                      OpenBits& open) {
  const CellMap<T> map = table.map;
  const auto* const cells = table.cells.data();
  uint32_t homes[kTableBlockSize];
  for (size_t i = 0; i < kTableBlockSize; ++i) homes[i] = map.Cell(values[i]);
  for (size_t i = 0; i < kTableBlockSize; ++i) {
    const auto& cell = cells[homes[i]];
    const bool passes = kSide == Side::kLeft ? cell.threshold < values[i]
                                             : cell.threshold <= values[i];
    buckets[i] = cell.buckets >> 16 * passes & 0xFFFF;
  }
  size_t num_open = 0;
  for (size_t word = 0; word < open.size(); ++word) {
    const int32_t* const found = buckets + 64 * word;
    int32_t count = 0;
    for (size_t bit = 0; bit < 64; ++bit) count += found[bit] == table.kOpen;
    uint64_t bits = 0;
    for (size_t bit = 0; count > 0 && bit < 64; ++bit) {
      bits |= uint64_t{found[bit] == table.kOpen} << bit;
    }
    open[word] = bits;
    num_open += count;
  }
  for (size_t i = 0; i < kTableBlockSize; ++i) {
    buckets[i] = values[i] != values[i] ? nan_bucket : buckets[i];
  }
  return num_open;
}

}  // namespace

template <typename T>
bool TablePays(size_t num_boundaries, size_t num_values) {
  if (num_values < 8192 + 32 * num_boundaries) return false;
  const SearchRoutines<T>* const vector = ActiveRoutines();
  return num_boundaries >= (vector ? vector->min_table_boundaries : 8);
}

template <typename T>
std::optional<DirectTable<T>> DirectTable<T>::Build(Span<const T> boundaries,
                                                    size_t num_values) {
  if (boundaries.size() >= kOpen) return std::nullopt;
  const Span<const T> finite = FinitePart(boundaries);
  if (finite.empty() || finite[0] == finite.back()) return std::nullopt;
  const std::optional<CellMap<T>> map = ChooseMap(finite, num_values);
  if (!map) return std::nullopt;

  const uint32_t count = boundaries.size();
  Buffer<int32_t> homes(count);
  for (uint32_t i = 0; i < count; ++i) homes[i] = map->Cell(boundaries[i]);
  Buffer<Cell> cells(map->last - map->first + 1);
  Cell* unfilled = cells.data();
  for (uint32_t below = 0, above = 0; below < count; below = above) {
    while (above < count && homes[above] == homes[below]) ++above;
    const bool is_crowded = boundaries[below] != boundaries[above - 1];
    Cell* const home = &cells[homes[below]];
    std::fill(unfilled, home, Cell{T{}, below | below << 16});
    *home = {boundaries[below], below | (is_crowded ? kOpen : above) << 16};
    unfilled = home + 1;
  }
  std::fill(unfilled, cells.data() + cells.size(),
            Cell{T{}, count | count << 16});
  return DirectTable{*map, std::move(cells)};
}

template <typename T>
size_t DirectTable<T>::LookUp(Side side, int32_t nan_bucket, const T* values,
                              int32_t* buckets, OpenBits& open) const {
  if (const SearchRoutines<T>* const vector = ActiveRoutines()) {
    return vector->look_up_cells(*this, side, nan_bucket, values, buckets,
                                 open);
  }
  const auto look_up = side == Side::kLeft ? LookUpPortably<Side::kLeft, T>
                                           : LookUpPortably<Side::kRight, T>;
  return look_up(*this, nan_bucket, values, buckets, open);
}

template bool TablePays<float>(size_t, size_t);
template bool TablePays<double>(size_t, size_t);
template bool TablePays<int64_t>(size_t, size_t);
template struct DirectTable<float>;
template struct DirectTable<double>;
template struct DirectTable<int64_t>;

}  // namespace tfco
