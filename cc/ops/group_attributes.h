// Attributes of the ops that compute statistics by key.

#ifndef TFCO_CC_OPS_GROUP_ATTRIBUTES_H_
#define TFCO_CC_OPS_GROUP_ATTRIBUTES_H_

// What an aggregation computes. `column_names` and `column_widths` describe the
// columns that are read; a width is the number of elements in a row of vectors.
// Each statistic has an entry in the input `parameters` and in `statistics`,
// and its values, weights, order and partner in the lists of columns, by
// position. -1 stands for none, and so does every entry of a list that is left
// out.
#define TFCO_PLAN_ATTRIBUTES()            \
  Attr("column_names: list(string) >= 1") \
      .Attr("key_columns: list(int)")     \
      .Attr("statistics: list(string)")   \
      .Attr("value_columns: list(int)")   \
      .Attr("weight_columns: list(int)")

#define TFCO_LATER_PLAN_ATTRIBUTES() \
  Attr("order_columns: list(int) = []").Attr("column_widths: list(int) = []")

// For each column, the place in an element of its row splits, if it is ragged,
// and of the bools that mark missing values. `components` has that of its
// values.
#define TFCO_MORE_COMPONENTS()             \
  Attr("split_components: list(int) = []") \
      .Attr("missing_components: list(int) = []")

#endif  // TFCO_CC_OPS_GROUP_ATTRIBUTES_H_
