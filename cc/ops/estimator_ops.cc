// What tfco.estimator needs beside the BoostedTrees ops.

#include "cc/ops/shapes.h"

namespace tfco {
namespace {

REGISTER_OP("Tfco>ExpLikeStock")
    .Input("x: float")
    .Output("y: float")
    .SetShapeFn(UnchangedShape);

REGISTER_OP("Tfco>ReciprocalLikeStock")
    .Input("x: float")
    .Output("y: float")
    .SetShapeFn(UnchangedShape);

}  // namespace
}  // namespace tfco
