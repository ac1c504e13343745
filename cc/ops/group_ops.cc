// The ops that group their input. docs/reference/ops.md describes them.

#include "cc/ops/group_attributes.h"
#include "cc/ops/shapes.h"
#include "tensorflow/core/framework/full_type_util.h"

namespace tfco {
namespace {

// Continues a REGISTER_OP with what every dataset has.
#define TFCO_DATASET_OUTPUT()                                             \
  Output("handle: variant")                                               \
      .Attr("output_types: list(type) >= 1")                              \
      .Attr("output_shapes: list(shape) >= 1")                            \
      .SetTypeConstructor(tensorflow::full_type::VariadicTensorContainer( \
          tensorflow::TFT_DATASET, "output_types"))                       \
      .SetShapeFn(tensorflow::shape_inference::ScalarShape)

// The stock signature of GroupByReducerDataset.
#define TFCO_REGISTER_REDUCER_OP(name)                                        \
  REGISTER_OP(name)                                                           \
      .Input("input_dataset: variant")                                        \
      .Input("key_func_other_arguments: Tkey_func_other_arguments")           \
      .Input("init_func_other_arguments: Tinit_func_other_arguments")         \
      .Input("reduce_func_other_arguments: Treduce_func_other_arguments")     \
      .Input("finalize_func_other_arguments: Tfinalize_func_other_arguments") \
      .Attr("key_func: func")                                                 \
      .Attr("init_func: func")                                                \
      .Attr("reduce_func: func")                                              \
      .Attr("finalize_func: func")                                            \
      .Attr("Tkey_func_other_arguments: list(type) >= 0")                     \
      .Attr("Tinit_func_other_arguments: list(type) >= 0")                    \
      .Attr("Treduce_func_other_arguments: list(type) >= 0")                  \
      .Attr("Tfinalize_func_other_arguments: list(type) >= 0")                \
      .SetIsStateful()                                                        \
      .TFCO_DATASET_OUTPUT()

TFCO_REGISTER_REDUCER_OP("Tfco>GroupByReducerDataset");

TFCO_REGISTER_REDUCER_OP("Tfco>ExperimentalGroupByReducerDataset");

TFCO_REGISTER_REDUCER_OP("Tfco>KeyedReducerDataset")
    .Attr(
        "key_types: list({bool, int8, int16, int32, int64, uint8, uint16, "
        "uint32, uint64, string}) >= 1")
    .Attr("order: {'sorted', 'first_seen', 'consecutive'}")
    .Attr("with_keys: bool");

// An output is a statistic, or the statistic "key" of a key column.
REGISTER_OP("Tfco>AggregateDataset")
    .Input("input_dataset: variant")
    .Input("parameters: num_outputs * double")
    .Attr("num_outputs: int >= 1")
    .Attr("components: list(int) >= 1")
    .TFCO_PLAN_ATTRIBUTES()
    .TFCO_DATASET_OUTPUT()
    .TFCO_LATER_PLAN_ATTRIBUTES()
    .TFCO_MORE_COMPONENTS()
    .Attr("partner_columns: list(int) = []");

// `result_types` has the DataType of each statistic.
REGISTER_OP("Tfco>AggregatorCreate")
    .Input("parameters: num_statistics * double")
    .Output("handle: resource")
    .Output("result_types: int32")
    .Attr("num_statistics: int >= 0")
    .Attr("column_types: list(type) >= 1")
    .TFCO_PLAN_ATTRIBUTES()
    .TFCO_LATER_PLAN_ATTRIBUTES()
    .Attr("partner_columns: list(int) = []")
    .SetIsStateful()
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->Scalar());
      c->set_output(1, c->Vector(c->num_inputs()));
      return absl::OkStatus();
    });

// The element's rows are numbered from `first_row`, for messages and for the
// statistic "first_row".
//
// A column of strings may come in a frame's own buffers. Its entry in
// `text_layouts` says what stands at its place in `components`:
//
//   ""          a tensor of strings
//   "offsets"   int32 or int64 offsets, then the bytes, as for UnpackStrings
//   "views"     views, then as many buffers as its entry in `buffer_counts`
//               says, as for UnpackStringViews
//
// If it has a place in `code_components`, integers there pick its values from
// those strings. A view or a code that is marked as missing may be garbage.
REGISTER_OP("Tfco>AggregatorUpdate")
    .Input("handle: resource")
    .Input("first_row: int64")
    .Input("element: element_types")
    .Attr("element_types: list(type) >= 1")
    .Attr("components: list(int) >= 1")
    .TFCO_MORE_COMPONENTS()
    .Attr("text_layouts: list(string) = []")
    .Attr("buffer_counts: list(int) = []")
    .Attr("code_components: list(int) = []")
    .SetShapeFn(tensorflow::shape_inference::NoOutputs);

// Adds the input's elements to the aggregator. Yields their number so far
// every 50 ms and at the end, so that the caller can show it, or stop.
REGISTER_OP("Tfco>AggregatorFeedDataset")
    .Input("input_dataset: variant")
    .Input("aggregator: resource")
    .Attr("components: list(int) >= 1")
    .TFCO_MORE_COMPONENTS()
    .TFCO_DATASET_OUTPUT();

// The groups, split by key, for an aggregator whose columns have the same types
// or wider ones.
REGISTER_OP("Tfco>AggregatorSerialize")
    .Input("handle: resource")
    .Input("parts: int64")
    .Output("states: string")
    .Attr("column_types: list(type) >= 1")
    .SetShapeFn(AllOutputsAreVectors);

REGISTER_OP("Tfco>AggregatorMerge")
    .Input("handle: resource")
    .Input("state: string")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

// SketchCompact for the sketch of every group that has many values.
REGISTER_OP("Tfco>AggregatorCompact")
    .Input("handle: resource")
    .Attr("keep_exact: bool = false")
    .SetShapeFn(AllInputsAndOutputsAreScalars);

// In ascending order of key: for each key its values and whether they are
// missing. Then for each statistic its flat results; whether they are missing,
// which is empty if none can be; and their row splits, which are empty unless
// results differ in length. Strings take two outputs: uint8 bytes, then int64
// offsets from 0.
REGISTER_OP("Tfco>AggregatorResults")
    .Input("handle: resource")
    .Output("columns: output_types")
    .Attr("output_types: list(type)")
    .Attr("with_keys: bool = true")
    .SetShapeFn(AllOutputsAreVectors);

}  // namespace
}  // namespace tfco
