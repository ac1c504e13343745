#ifndef TFCO_CC_KERNELS_BORROWED_H_
#define TFCO_CC_KERNELS_BORROWED_H_

#include <algorithm>
#include <new>
#include <utility>

#include "tensorflow/core/common_runtime/dma_helper.h"
#include "tensorflow/core/framework/tensor.h"

namespace tfco {

// A generator may lend a NumPy array, and fill it again for its next element.
// So a dataset calls this on each tensor that it keeps while it reads on.
// Throws std::bad_alloc.
inline void CopyIfBorrowed(tensorflow::Tensor* tensor) {
  tensorflow::TensorBuffer* const buffer =
      tensorflow::DMAHelper::buffer(tensor);
  if (buffer == nullptr || buffer->root_buffer()->OwnsMemory() ||
      !tensorflow::DataTypeCanUseMemcpy(tensor->dtype())) {
    return;
  }
  tensorflow::Tensor copy(tensor->dtype(), tensor->shape());
  if (!copy.IsInitialized()) throw std::bad_alloc();
  std::copy_n(static_cast<const char*>(tensor->data()), tensor->TotalBytes(),
              static_cast<char*>(copy.data()));
  *tensor = std::move(copy);
}

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_BORROWED_H_
