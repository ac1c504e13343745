// The functions that are compiled once for each instruction set. A caller takes
// the part that it needs, or else its portable path:
//
//   if (const SweepRoutines* vector = ActiveRoutines()) vector->sweep(...);

#ifndef TFCO_CC_CORE_SIMD_ROUTINES_H_
#define TFCO_CC_CORE_SIMD_ROUTINES_H_

#include <cstdint>

#include "cc/core/bucketize/search_routines.h"
#include "cc/core/simd/isa.h"
#include "cc/core/sort/sort_routines.h"
#include "cc/core/trees/sweep_routines.h"

namespace tfco {

struct Routines : SearchRoutines<float>,
                  SearchRoutines<double>,
                  SearchRoutines<int64_t>,
                  SortRoutines<float, float>,
                  SortRoutines<float, double>,
                  SortRoutines<double, double>,
                  SortRoutines<int64_t, double>,
                  SweepRoutines,
                  LeafRoutines<float>,
                  LeafRoutines<double> {};

// Null on the portable path.
inline const Routines* ActiveRoutines() { return ActiveIsa().routines; }

}  // namespace tfco

#endif  // TFCO_CC_CORE_SIMD_ROUTINES_H_
