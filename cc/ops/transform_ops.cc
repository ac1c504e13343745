// The op with which TensorFlow Transform bucketized until early 2019. It lived
// in tf.contrib, so TensorFlow 2 lacks even its definition.

#include "cc/ops/shapes.h"

namespace tfco {
namespace {

#define TFCO_DEFINE_BUCKETIZE(name)             \
  REGISTER_OP(name)                             \
      .Input("input: T")                        \
      .Input("boundaries: float")               \
      .Output("output: int32")                  \
      .Attr("T: {int32, int64, float, double}") \
      .SetShapeFn(UnchangedShape)

TFCO_DEFINE_BUCKETIZE("BucketizeWithInputBoundaries");
TFCO_DEFINE_BUCKETIZE("Tfco>BucketizeWithInputBoundaries");

}  // namespace
}  // namespace tfco
