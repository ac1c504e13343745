// Ops that the Python package uses for itself, eagerly.

#include "cc/ops/shapes.h"

namespace tfco {
namespace {

// Picks `components` from each element, and joins neighbouring elements along
// their first axis, so that a loop in Python has few and large batches. Scalars
// become rows. An element whose components differ in length stays as it is.
// A last, int64 output says how many elements were joined.
REGISTER_OP("Tfco>JoinedRowsDataset")
    .Input("input_dataset: variant")
    .Output("handle: variant")
    .Attr("components: list(int) >= 1")
    .Attr("output_types: list(type) >= 1")
    .Attr("output_shapes: list(shape) >= 1")
    .SetShapeFn(tensorflow::shape_inference::ScalarShape);

// Strings that lie end to end, as Arrow keeps them. `bytes` begins at the first
// of `offsets`, and each further offset ends a string.
REGISTER_OP("Tfco>UnpackStrings")
    .Input("bytes: uint8")
    .Input("offsets: int64")
    .Output("strings: string")
    .SetShapeFn(AllOutputsAreVectors);

// Strings in Arrow's view layout: `views` has shape [n, 16], and points into
// `buffers`. M is 0 or 1. A view that is missing may be garbage, and gives "".
REGISTER_OP("Tfco>UnpackStringViews")
    .Input("views: uint8")
    .Input("buffers: N * uint8")
    .Input("missing: M * bool")
    .Output("strings: string")
    .Attr("N: int >= 0")
    .Attr("M: int >= 0")
    .SetShapeFn(AllOutputsAreVectors);

// The names that TFCO_MAX_ISA takes, and the index of the one in use.
REGISTER_OP("Tfco>InstructionSets")
    .Output("names: string")
    .Output("active: int64")
    .SetIsStateful()
    .SetShapeFn(tensorflow::shape_inference::UnknownShape);

}  // namespace
}  // namespace tfco
