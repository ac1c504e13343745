// Tensors as the columns and keys of cc/core/aggregate.

#ifndef TFCO_CC_KERNELS_GROUPS_COLUMNS_H_
#define TFCO_CC_KERNELS_GROUPS_COLUMNS_H_

#include <string>
#include <string_view>
#include <vector>

#include "cc/core/aggregate/dictionary.h"
#include "cc/kernels/kernel.h"

namespace tfco {

using Tensors = std::vector<tf::Tensor>;
using Shapes = std::vector<tf::PartialTensorShape>;

// Fails for a type that no column can have.
absl::Status ToColumnType(tf::DataType dtype, ColumnType* type);
tf::DataType ToDataType(ColumnType type);

// The view lasts as long as the elements of `tensor`, which have `type`.
Column ViewColumn(const tf::Tensor& tensor, ColumnType type);

// Throws std::bad_alloc where assigning to a tstring would crash.
void StoreString(std::string_view text, tf::tstring* out);

// Stores `part` as element `index`. A missing one becomes 0 or "".
void StoreKeyPart(const KeyPart& part, ColumnType type, tf::Tensor* tensor,
                  size_t index = 0);

// As "int64, string". The same in every version of TensorFlow.
std::string TypeNames(tf::DataTypeSlice types);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_GROUPS_COLUMNS_H_
