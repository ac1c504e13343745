// Batcher's bitonic sort on a table whose rows are vectors. The table is sorted
// down the columns, so nearly all stages compare whole rows and need no
// shuffle. At the end it is transposed.
//
// Two sorted runs are merged by one mirrored stage, which compares the k-th
// element with the k-th from the end. Then no element of the first half exceeds
// one of the second, and plain stages sort each half: they compare the halves
// of ever smaller blocks. Merging 1 5 6 7 with 2 3 4 8:
//
//   stage      i meets   pairs             result
//   mirrored   i ^ 7     0-7 1-6 2-5 3-4   1 4 3 2 7 6 5 8
//   plain      i ^ 2     0-2 1-3 4-6 5-7   1 2 3 4 5 6 7 8
//   plain      i ^ 1     0-1 2-3 4-5 6-7   1 2 3 4 5 6 7 8

#ifndef TFCO_CC_CORE_SORT_NETWORK_INL_H_
#define TFCO_CC_CORE_SORT_NETWORK_INL_H_

#include "cc/core/simd/vector-inl.h"

namespace tfco {
namespace {

// Up to here, n log^2 n comparisons beat partitioning.
constexpr size_t kMaxNetworkSize = 1 << 16;

// A pass over the table holds 2^stages rows, in half of the registers.
constexpr int kStagesPerPass = __builtin_ctzll(kRegisters / 2);

template <typename Key>
struct alignas(kVectorBytes) Row {
  Key lanes[kLanes<Key>];
};

// The first log2(kCount) stages of a merge, on rows in registers.
template <typename Key, int kCount, bool kMirrored>
TFCO_INLINE void MergeHeld(Vector<Key>* held) {
  if constexpr (kCount > 1) {
    constexpr int kHalf = kCount / 2;
#pragma GCC unroll 8
    for (int i = 0; i < kHalf; ++i) {
      Order<Key>(held[i], held[kMirrored ? kCount - 1 - i : kHalf + i]);
    }
    MergeHeld<Key, kHalf, false>(held);
    MergeHeld<Key, kHalf, false>(held + kHalf);
  }
}

template <typename Key, int kCount>
TFCO_INLINE void SortHeld(Vector<Key>* held) {
  if constexpr (kCount > 1) {
    SortHeld<Key, kCount / 2>(held);
    SortHeld<Key, kCount / 2>(held + kCount / 2);
    MergeHeld<Key, kCount, true>(held);
  }
}

// The first log2(kCount) stages of merging every block, in one pass.
//
// In these stages a row meets only rows that lie a multiple of `stride` away,
// or their mirror images. For 16 rows and two stages, the stride is 4, and the
// rows {1, 5, 9, 13} are held together; if mirrored, {1, 5, 10, 14}.
template <typename Key, int kCount, bool kMirrored>
void RunPass(Span<Row<Key>> rows, size_t block_size) {
  const size_t stride = block_size / kCount;
  for (Row<Key>* block = rows.begin(); block < rows.end();
       block += block_size) {
    for (size_t offset = 0; offset < stride; ++offset) {
      Row<Key>* const start_of_half[] = {
          block + offset, block + (kMirrored ? stride - 1 - offset : offset)};
      Vector<Key> held[kCount];
#pragma GCC unroll 16
      for (int i = 0; i < kCount; ++i) {
        held[i] = Load(start_of_half[2 * i / kCount][i * stride].lanes);
      }
      MergeHeld<Key, kCount, kMirrored>(held);
#pragma GCC unroll 16
      for (int i = 0; i < kCount; ++i) {
        Store(start_of_half[2 * i / kCount][i * stride].lanes, held[i]);
      }
    }
  }
}

// Every stage within blocks of `block_size` rows, in as few passes as may be.
template <typename Key, bool kMirrored, int kCount = 1 << kStagesPerPass>
void MergeRows(Span<Row<Key>> rows, size_t block_size) {
  if constexpr (kCount > 1) {
    if (block_size < kCount) {
      return MergeRows<Key, kMirrored, kCount / 2>(rows, block_size);
    }
    RunPass<Key, kCount, kMirrored>(rows, block_size);
    MergeRows<Key, false>(rows, block_size / kCount);
  }
}

// Sources for Shuffle.
template <size_t kBits>
constexpr size_t FlipBits(size_t lane) {
  return lane ^ kBits;
}
template <typename Key, size_t kBit>
constexpr size_t SecondIfSet(size_t lane) {
  return lane + (lane & kBit ? kLanes<Key> : 0);
}
template <typename Key, size_t kHalf>
constexpr size_t Interleave(size_t lane) {
  return (kHalf * kLanes<Key> + lane) / 2 + lane % 2 * kLanes<Key>;
}

// The plain stages within blocks of kColumns lanes.
template <typename Key, size_t kColumns>
TFCO_INLINE Vector<Key> MergeLanes(Vector<Key> row) {
  if constexpr (kColumns == 1) {
    return row;
  } else {
    Vector<Key> low = row, high = Shuffle<Key, FlipBits<kColumns / 2>>(row);
    Order<Key>(low, high);
    return MergeLanes<Key, kColumns / 2>(
        Shuffle<Key, SecondIfSet<Key, kColumns / 2>>(low, high));
  }
}

// Makes sorted runs of kColumns columns out of sorted columns. The mirror image
// of an element is in the mirrored row and the mirrored column. With two
// columns of two rows, the run is a b c d, and the mirrored stage compares a-d
// and b-c:
//
//   top     a c     low   min(a, d) min(c, b)     upper  min(a, d) max(c, b)
//   bottom  b d     high  max(a, d) max(c, b)     lower  min(c, b) max(a, d)
template <typename Key, size_t kColumns>
void MergeColumns(Span<Row<Key>> rows) {
  if constexpr (kColumns > 1) {
    constexpr size_t kHalf = kColumns / 2;
    MergeColumns<Key, kHalf>(rows);
    for (Row<Key>*top = rows.begin(), *bottom = &rows.back(); top < bottom;
         ++top, --bottom) {
      Vector<Key> low = Load(top->lanes);
      Vector<Key> high =
          Shuffle<Key, FlipBits<kColumns - 1>>(Load(bottom->lanes));
      Order<Key>(low, high);
      const Vector<Key> upper =
          Shuffle<Key, SecondIfSet<Key, kHalf>>(low, high);
      const Vector<Key> lower = Shuffle<Key, FlipBits<kColumns - 1>>(
          Shuffle<Key, SecondIfSet<Key, kHalf>>(high, low));
      Store(top->lanes, MergeLanes<Key, kHalf>(upper));
      Store(bottom->lanes, MergeLanes<Key, kHalf>(lower));
    }
    MergeRows<Key, false>(rows, rows.size());
  }
}

// Interleaving the halves of a square rotates the bits of each element's index
// by one, so log2(lanes) rounds exchange its row and its column.
template <typename Key, size_t kRoundsLeft = __builtin_ctzll(kLanes<Key>)>
TFCO_INLINE void Transpose(Vector<Key> (&square)[kLanes<Key>]) {
  if constexpr (kRoundsLeft > 0) {
    constexpr size_t kHalf = kLanes<Key> / 2;
    Vector<Key> mixed[kLanes<Key>];
#pragma GCC unroll 8
    for (size_t i = 0; i < kHalf; ++i) {
      const Vector<Key> a = square[i], b = square[kHalf + i];
      mixed[2 * i] = Shuffle<Key, Interleave<Key, 0>>(a, b);
      mixed[2 * i + 1] = Shuffle<Key, Interleave<Key, 1>>(a, b);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kLanes<Key>; ++i) square[i] = mixed[i];
    Transpose<Key, kRoundsLeft - 1>(square);
  }
}

// Copies the table, column after column, until `keys` is full.
template <typename Key>
void ReadColumns(Span<Row<Key>> rows, Span<Key> keys) {
  constexpr size_t kSide = kLanes<Key>;
  if (rows.size() < kSide) {
    const int row_bits = __builtin_ctzll(rows.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      keys[i] = rows[i & (rows.size() - 1)].lanes[i >> row_bits];
    }
    return;
  }
  Key last[kSide] = {};
  for (size_t first_row = 0; first_row < rows.size(); first_row += kSide) {
    Vector<Key> square[kSide];
#pragma GCC unroll 16
    for (size_t i = 0; i < kSide; ++i) {
      square[i] = Load(rows[first_row + i].lanes);
    }
    Transpose<Key>(square);
#pragma GCC unroll 16
    for (size_t column = 0; column < kSide; ++column) {
      const size_t start = column * rows.size() + first_row;
      if (start >= keys.size()) break;
      Store(start + kSide <= keys.size() ? &keys[start] : last, square[column]);
    }
  }
  const size_t rest = keys.size() % kSide;
  std::copy_n(last, rest, keys.end() - rest);
}

template <typename Key>
void SortColumns(Span<Row<Key>> rows) {
  constexpr size_t kRun = 1 << kStagesPerPass;
  const size_t sorted = rows.size() < kRun ? 1 : kRun;
  for (size_t first = 0; first + kRun <= rows.size(); first += kRun) {
    Vector<Key> held[kRun];
#pragma GCC unroll 16
    for (size_t i = 0; i < kRun; ++i) held[i] = Load(rows[first + i].lanes);
    SortHeld<Key, kRun>(held);
#pragma GCC unroll 16
    for (size_t i = 0; i < kRun; ++i) Store(rows[first + i].lanes, held[i]);
  }
  for (size_t block = 2 * sorted; block <= rows.size(); block *= 2) {
    MergeRows<Key, true>(rows, block);
  }
}

// Equal keys must have equal bits, and none may be subnormal.
template <typename Key>
void SortByNetwork(Span<Key> keys) {
  size_t height = 2;
  while (height * kLanes<Key> < keys.size()) height *= 2;
  Buffer<Row<Key>> rows(height);
  Key* const table = reinterpret_cast<Key*>(rows.data());
  std::fill(std::copy(keys.begin(), keys.end(), table),
            table + height * kLanes<Key>, kGreatest<Key>);
  SortColumns<Key>(rows);
  MergeColumns<Key, kLanes<Key>>(rows);
  ReadColumns<Key>(rows, keys);
}

// Whether a key is -0 or subnormal, and so may equal one with other bits.
template <typename Key>
bool HasUnusualZero(Span<const Key> keys) {
  if constexpr (std::is_integral_v<Key>) {
    return false;
  } else {
    using Bits = IntegerLike<Key>;
    const Bits exponent = BitCast<Bits>(kGreatest<Key>);
    Bits found = 0;
    for (const Key key : keys) {
      const Bits bits = BitCast<Bits>(key);
      found |= bits & exponent ? 0 : bits;
    }
    return found != 0;
  }
}

// Maps a float's bits to an integer of the same order, and back.
TFCO_INLINE int32_t FlipIfNegative(int32_t bits) {
  return bits ^ (bits >> 31 & 0x7FFFFFFF);
}

// Sends each key through the network with its index, packed into a double:
//
//   sign and exponent of 1.0 | 0000 | 32 bits of the key | 16 bits of its index
//
// Gives up, changing nothing, if three keys are equal: two weights
// have the same sum in either order, but three may not.
template <typename Weight>
bool SortWeightedByNetwork(Span<float> keys, Weight* weights) {
  constexpr int kIndexBits = 16;
  constexpr uint32_t kSign = 0x80000000;
  static_assert(kMaxNetworkSize <= 1 << kIndexBits);
  const size_t size = keys.size();
  // Where ties abound, one key shows it and spares the attempt.
  uint32_t equal_to_sample = 0;
  for (const float key : keys) equal_to_sample += key == keys[size / 2];
  if (equal_to_sample > 2) return false;

  Buffer<double> packed(size);
  for (size_t i = 0; i < size; ++i) {
    const uint32_t order = FlipIfNegative(BitCast<int32_t>(keys[i])) ^ kSign;
    packed[i] = BitCast<double>(BitCast<uint64_t>(1.0) |
                                uint64_t{order} << kIndexBits | i);
  }
  SortByNetwork<double>(packed);

  int64_t has_triple = 0;
  for (size_t i = 2; i < size; ++i) {
    const uint64_t difference =
        BitCast<uint64_t>(packed[i - 2]) ^ BitCast<uint64_t>(packed[i]);
    has_triple |= difference >> kIndexBits == 0;
  }
  if (has_triple) return false;

  for (size_t i = 0; i < size; ++i) {
    const uint32_t order = BitCast<uint64_t>(packed[i]) >> kIndexBits;
    keys[i] = BitCast<float>(FlipIfNegative(order ^ kSign));
  }
  Buffer<Weight> unsorted(size);
  std::copy_n(weights, size, unsorted.data());
  for (size_t i = 0; i < size; ++i) {
    weights[i] = unsorted[BitCast<uint64_t>(packed[i]) % (1 << kIndexBits)];
  }
  return true;
}

template <typename Key, typename Weight>
bool TrySortingByNetwork(Span<Key> keys, Weight* weights) {
  if (keys.size() > kMaxNetworkSize || HasUnusualZero<Key>(keys)) return false;
  if (!weights) {
    SortByNetwork(keys);
    return true;
  }
  if constexpr (std::is_same_v<Key, float>) {
    return SortWeightedByNetwork(keys, weights);
  }
  return false;
}

}  // namespace
}  // namespace tfco

#endif  // TFCO_CC_CORE_SORT_NETWORK_INL_H_
