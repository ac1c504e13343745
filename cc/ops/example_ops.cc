#include "cc/ops/shapes.h"

namespace tfco {
namespace {

// The inverse of ParseExampleV2: a serialized tf.train.Example for each row.
// The first axis of dense values counts rows, and that of ragged values counts
// what `ragged_row_splits` divides. Other axes are flattened. Each of
// `ragged_missing` is empty, or marks the rows that get no list at all. A
// sparse feature is a matrix in order, with no holes in its rows.
REGISTER_OP("Tfco>EncodeExamples")
    .Input("dense_values: dense_types")
    .Input("ragged_values: ragged_types")
    .Input("ragged_row_splits: num_ragged * int64")
    .Input("ragged_missing: num_ragged * bool")
    .Input("sparse_values: sparse_types")
    .Input("sparse_indices: num_sparse * int64")
    .Input("sparse_shapes: num_sparse * int64")
    .Output("serialized: string")
    .Attr("dense_keys: list(string) >= 0")
    .Attr("ragged_keys: list(string) >= 0")
    .Attr("sparse_keys: list(string) >= 0")
    .Attr("dense_types: list({float, int64, string}) >= 0")
    .Attr("ragged_types: list({float, int64, string}) >= 0")
    .Attr("sparse_types: list({float, int64, string}) >= 0")
    .Attr("num_ragged: int >= 0")
    .Attr("num_sparse: int >= 0")
    .SetShapeFn(AllOutputsAreVectors);

}  // namespace
}  // namespace tfco
