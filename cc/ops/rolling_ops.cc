// The ops behind tfco.rolling and tfco.RollingState.
//
// Times count ticks, of which a column's unit has `time_scale`. `window` has
// four numbers of ticks: the first two add up to its length, which is infinite
// for all the past, and the others to its lag. The last column of a table has
// its times, and rows that ask have only their keys before it.

#include "cc/ops/group_attributes.h"
#include "cc/ops/shapes.h"

namespace tfco {
namespace {

// Columns, laid out as for AggregatorUpdate.
#define TFCO_TIMED_ROWS()                      \
  Input("element: element_types")              \
      .Attr("element_types: list(type) >= 1")  \
      .Attr("column_types: list(type) >= 1")   \
      .Attr("components: list(int) >= 1")      \
      .TFCO_MORE_COMPONENTS()                  \
      .Attr("text_layouts: list(string) = []") \
      .Attr("buffer_counts: list(int) = []")   \
      .Attr("code_components: list(int) = []") \
      .Attr("time_scale: int >= 1")

#define TFCO_DEFINITION()                           \
  Input("window: double")                           \
      .Input("parameters: num_statistics * double") \
      .Attr("num_statistics: int >= 1")             \
      .TFCO_PLAN_ATTRIBUTES()                       \
      .TFCO_LATER_PLAN_ATTRIBUTES()                 \
      .Attr("partner_columns: list(int) = []")

// The last `num_asking_columns` columns are the rows that ask, whose unit has
// `asking_scale` ticks. If there are none, the events ask.
//
// Each statistic has two results: its values, and bools that mark the missing
// ones, which are empty if none can be. A list has two of int64 instead: for
// each row a start and a length, and the numbers of events that those pick.
REGISTER_OP("Tfco>Rolling")
    .TFCO_DEFINITION()
    .TFCO_TIMED_ROWS()
    .Output("results: output_types")
    .Attr("output_types: list(type) >= 2")
    .Attr("num_asking_columns: int >= 0")
    .Attr("asking_scale: int >= 1")
    .SetShapeFn(AllOutputsAreVectors);

// As SketchCreate or, with a `shared_name`, as SketchShared. `description` is
// stored with the state, which takes only bytes that have the same.
REGISTER_OP("Tfco>RollingStateCreate")
    .TFCO_DEFINITION()
    .Output("state: resource")
    .Attr("description: string")
    .Attr("shared_name: string = ''")
    .SetShapeFn(tensorflow::shape_inference::ScalarShape);

REGISTER_OP("Tfco>RollingStateUnshare")
    .Input("state: resource")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>RollingStateUpdate")
    .Input("state: resource")
    .TFCO_TIMED_ROWS()
    .SetShapeFn(tensorflow::shape_inference::NoOutputs);

// A count without weights gives int64, and the other statistics float64. The
// lists come after those, each as its values and its int64 row splits.
REGISTER_OP("Tfco>RollingStateLookup")
    .Input("state: resource")
    .TFCO_TIMED_ROWS()
    .Output("results: output_types")
    .Attr("output_types: list(type) >= 1")
    .Attr("column_names: list(string) >= 1")
    .SetShapeFn(AllOutputsAreVectors);

REGISTER_OP("Tfco>RollingStateForget")
    .Input("state: resource")
    .Input("before: T")
    .Attr("T: realnumbertype")
    .Attr("time_scale: int >= 1")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

// For each column, a DataType for all its values so far, or 0 if it had none.
REGISTER_OP("Tfco>RollingStateTypes")
    .Input("state: resource")
    .Output("types: int32")
    .SetShapeFn(AllOutputsAreVectors);

REGISTER_OP("Tfco>RollingStateSerialize")
    .Input("state: resource")
    .Output("serialized: string")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>RollingStateRestore")
    .Input("state: resource")
    .Input("serialized: string")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

REGISTER_OP("Tfco>RollingStateDescription")
    .Input("serialized: string")
    .Output("description: string")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

}  // namespace
}  // namespace tfco
