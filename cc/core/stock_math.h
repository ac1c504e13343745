// Throughout the C++, "stock" means TensorFlow 2.8.4 as released for x86-64,
// and never the TensorFlow that the library is loaded into.
//
// These functions give stock's bits. Later versions differ in the last bit,
// which is enough to choose other splits.

#ifndef TFCO_CC_CORE_STOCK_MATH_H_
#define TFCO_CC_CORE_STOCK_MATH_H_

#include "cc/core/span.h"

namespace tfco {

// A result depends on its position: whole blocks of 8 values go through a
// polynomial, and the values after them through the C library.
void ExpLikeStock(Span<const float> values, float* results);

// A true division. Later versions refine the processor's estimate instead.
void ReciprocalLikeStock(Span<const float> values, float* results);

}  // namespace tfco

#endif  // TFCO_CC_CORE_STOCK_MATH_H_
