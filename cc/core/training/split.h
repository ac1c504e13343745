// What the searches find and the updates apply.

#ifndef TFCO_CC_CORE_TRAINING_SPLIT_H_
#define TFCO_CC_CORE_TRAINING_SPLIT_H_

#include <cstdint>
#include <string_view>

namespace tfco {

// The solver holds a matrix of this size squared.
inline constexpr int64_t kMaxLogits = 4096;

enum class SplitKind : uint8_t { kMissingLeft, kMissingRight, kEquality };

// As the ops spell them, in the order of the enumerators.
inline constexpr std::string_view kSplitKindNames[] = {
    "INEQUALITY_DEFAULT_LEFT", "INEQUALITY_DEFAULT_RIGHT",
    "EQUALITY_DEFAULT_RIGHT"};

struct Split {
  int32_t node = 0;
  int32_t feature = 0;
  int32_t dimension = 0;
  int32_t threshold = 0;
  SplitKind kind = SplitKind::kMissingLeft;
  float gain = 0;
};

// Gains closer than this are equal, and hessians up to it count as none.
inline constexpr float kTolerance = 1e-15f;

inline bool Beats(float a, float b) { return a - b >= kTolerance; }

}  // namespace tfco

#endif  // TFCO_CC_CORE_TRAINING_SPLIT_H_
