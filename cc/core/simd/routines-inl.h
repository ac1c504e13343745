// Every routine, for the instruction set whose file includes this one.

#ifndef TFCO_CC_CORE_SIMD_ROUTINES_INL_H_
#define TFCO_CC_CORE_SIMD_ROUTINES_INL_H_

#include "cc/core/bucketize/search-inl.h"
#include "cc/core/bucketize/table-inl.h"
#include "cc/core/sort/network-inl.h"
#include "cc/core/sort/scans-inl.h"
#include "cc/core/trees/sweep-inl.h"

namespace tfco {
namespace {

template <typename T>
constexpr SearchRoutines<T> kSearchRoutines = {SearchByTree<T>, LookUpCells<T>,
                                               kMinTableBoundaries<T>};

template <typename Key, typename Weight>
constexpr SortRoutines<Key, Weight> kSortRoutines = {
    FindStops<Key>, FindRises<Key>, SortLeaf<Key, Weight>,
    TrySortingByNetwork<Key, Weight>};

// In the order of the base classes.
constexpr Routines kRoutines = {kSearchRoutines<float>,
                                kSearchRoutines<double>,
                                kSearchRoutines<int64_t>,
                                kSortRoutines<float, float>,
                                kSortRoutines<float, double>,
                                kSortRoutines<double, double>,
                                kSortRoutines<int64_t, double>,
                                {ColumnBytes, Narrow, PrepareForSets, Sweep,
                                 kMaxLookupBytes < 256 ? SweepAndAdd : nullptr},
                                {TryAddingLeaves<float>},
                                {TryAddingLeaves<double>}};

}  // namespace
}  // namespace tfco

#endif  // TFCO_CC_CORE_SIMD_ROUTINES_INL_H_
