// The memory for the tensors of one row. TensorFlow's allocator calls
// posix_memalign, which misses the thread's cache in glibc and so costs as much
// as a small kernel does.

#ifndef TFCO_CC_KERNELS_REDUCER_ROW_DEVICE_H_
#define TFCO_CC_KERNELS_REDUCER_ROW_DEVICE_H_

#include <memory>

#include "cc/kernels/kernel.h"
#include "tensorflow/core/framework/device.h"

namespace tfco {

// Aligns what malloc gives. Lives as long as the process.
tf::Allocator* RowAllocator();

// A tensor of that memory, whose numbers are not set. Throws std::bad_alloc.
tf::Tensor NewRowTensor(tf::DataType dtype, const tf::TensorShape& shape);

// `cpu` with that allocator, to run kernels on. `cpu` must outlive it.
std::unique_ptr<tf::Device> MakeRowDevice(tf::Device* cpu);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_REDUCER_ROW_DEVICE_H_
