// The ops behind tfco.QuantileSketch.

#include "cc/ops/shapes.h"

namespace tfco {
namespace {

// Whether a result has a column axis is known to the resource alone.
absl::Status UnknownOutputs(InferenceContext* c) {
  for (int i = 0; i < c->num_outputs(); ++i) {
    c->set_output(i, c->UnknownShape());
  }
  return InputsHaveRank(c, 0, 1, 0);
}

// Each run makes a new sketch, which lives as long as its handle does.
// `num_columns` is 0 for a sketch that pools all values.
REGISTER_OP("Tfco>SketchCreate")
    .Input("epsilon: double")
    .Input("num_columns: int64")
    .Output("sketch: resource")
    .Attr("dtype: {float, double, int64}")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

// The sketch called `shared_name`, which the first run makes. A SavedModel
// needs this, since a Session restores it in one run and serves it in others.
REGISTER_OP("Tfco>SketchShared")
    .Input("epsilon: double")
    .Input("num_columns: int64")
    .Output("sketch: resource")
    .Attr("dtype: {float, double, int64}")
    .Attr("shared_name: string")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

// Takes a shared sketch's name away, so that it goes with its last handle.
REGISTER_OP("Tfco>SketchUnshare")
    .Input("sketch: resource")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

// `weights` is empty or one tensor.
REGISTER_OP("Tfco>SketchUpdate")
    .Input("sketch: resource")
    .Input("values: T")
    .Input("weights: num_weights * double")
    .Attr("T: {float, double, int64}")
    .Attr("num_weights: int >= 0")
    .SetShapeFn(UnknownOutputs);

// With `as_float64`, `other` may have any dtype whose values float64 holds.
REGISTER_OP("Tfco>SketchMerge")
    .Input("sketch: resource")
    .Input("other: resource")
    .Attr("as_float64: bool = false")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

// With `keep_exact`, a column that still has all its values is left alone.
REGISTER_OP("Tfco>SketchCompact")
    .Input("sketch: resource")
    .Attr("keep_exact: bool = false")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

// `values` are laid out as for SketchUpdate, and `ranks` has their shape.
REGISTER_OP("Tfco>SketchRanks")
    .Input("sketch: resource")
    .Input("values: T")
    .Output("ranks: double")
    .Attr("T: {float, double, int64}")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->input(1));
      return InputsHaveRank(c, 0, 1, 0);
    });

REGISTER_OP("Tfco>SketchQuantiles")
    .Input("sketch: resource")
    .Input("fractions: double")
    .Output("quantiles: dtype")
    .Attr("dtype: {float, double, int64}")
    .SetShapeFn(UnknownOutputs);

REGISTER_OP("Tfco>SketchBoundaries")
    .Input("sketch: resource")
    .Input("num_bins: int64")
    .Output("boundaries: dtype")
    .Attr("dtype: {float, double, int64}")
    .SetShapeFn(UnknownOutputs);

// A summary for each column, as summary_ops.cc lays them out.
REGISTER_OP("Tfco>SketchSummaries")
    .Input("sketch: resource")
    .Output("values: dtype")
    .Output("ranks: double")
    .Output("row_splits: int64")
    .Attr("dtype: {float, double, int64}")
    .SetShapeFn(UnknownOutputs);

REGISTER_OP("Tfco>SketchTotals")
    .Input("sketch: resource")
    .Output("total_weight: double")
    .Output("missing_count: int64")
    .SetShapeFn(UnknownOutputs);

REGISTER_OP("Tfco>SketchSerialize")
    .Input("sketch: resource")
    .Output("serialized: string")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>SketchRestore")
    .Input("sketch: resource")
    .Input("serialized: string")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

// What SketchCreate needs for a sketch that can take `serialized`. `dtype` is a
// number of TensorFlow's DataType.
REGISTER_OP("Tfco>SketchOptions")
    .Input("serialized: string")
    .Output("epsilon: double")
    .Output("dtype: int32")
    .Output("num_columns: int64")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

}  // namespace
}  // namespace tfco
