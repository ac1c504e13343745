// ParseExampleV2 for one record of scalar features. TensorFlow's kernel builds
// an index of the features in each call, which is most of its cost for one row.

#ifndef TFCO_CC_KERNELS_REDUCER_EXAMPLE_PARSER_H_
#define TFCO_CC_KERNELS_REDUCER_EXAMPLE_PARSER_H_

#include "cc/kernels/reducer/value.h"

namespace tfco {

// Whether the node is a ParseExampleV2 of up to 64 scalar features alone.
bool ParsesScalars(const tf::NodeDef& node);

// Sets one output for each of `types`. Returns false if TensorFlow's kernel has
// to run instead, as for a damaged record or one that lacks a feature.
bool ParseScalars(Span<Value* const> operands, tf::DataTypeSlice types,
                  Value* outputs);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_REDUCER_EXAMPLE_PARSER_H_
