#include "cc/kernels/reducer/row_device.h"

#include <cstdlib>
#include <new>
#include <string>

#include "tensorflow/core/framework/allocation_description.pb.h"

namespace tfco {
namespace {

// What malloc gave is stored just before the aligned block.
class AligningAllocator : public tf::Allocator {
 public:
  std::string Name() override { return "tfco_rows"; }

  void* AllocateRaw(size_t alignment, size_t size) override {
    size_t room = size + alignment + sizeof(void*);
    auto* const block =
        static_cast<void**>(room > size ? std::malloc(room) : nullptr);
    if (block == nullptr) return nullptr;
    void* aligned = block + 1;
    std::align(alignment, size, aligned, room);
    static_cast<void**>(aligned)[-1] = block;
    return aligned;
  }

  void DeallocateRaw(void* aligned) override {
    if (aligned != nullptr) std::free(static_cast<void**>(aligned)[-1]);
  }
};

// Holds a few numbers in itself, which saves one of a tensor's two allocations.
class InlineBuffer : public tf::TensorBuffer {
 public:
  static constexpr size_t kCapacity = 64;

  explicit InlineBuffer(size_t size)
      : TensorBuffer(room_ + -reinterpret_cast<uintptr_t>(room_) % kAlignment),
        size_(size) {}

  size_t size() const override { return size_; }
  TensorBuffer* root_buffer() override { return this; }
  void FillAllocationDescription(
      tf::AllocationDescription* description) const override {
    description->set_requested_bytes(size_);
  }

 private:
  static constexpr size_t kAlignment = tf::Allocator::kAllocatorAlignment;

  const size_t size_;
  char room_[kCapacity + kAlignment - 1];
};

class RowDevice : public tf::Device {
 public:
  explicit RowDevice(tf::Device* cpu)
      : Device(cpu->env(), cpu->attributes()), cpu_(cpu) {}

  tf::Allocator* GetAllocator(tf::AllocatorAttributes) override {
    return RowAllocator();
  }
  const CpuWorkerThreads* tensorflow_cpu_worker_threads() const override {
    return cpu_->tensorflow_cpu_worker_threads();
  }
  const Eigen::ThreadPoolDevice* eigen_cpu_device() override {
    return cpu_->eigen_cpu_device();
  }
  tf::ResourceMgr* resource_manager() override {
    return cpu_->resource_manager();
  }
  absl::Status Sync() override { return cpu_->Sync(); }

 private:
  tf::Device* const cpu_;
};

}  // namespace

tf::Allocator* RowAllocator() {
  static tf::Allocator* const allocator = new AligningAllocator;
  return allocator;
}

tf::Tensor NewRowTensor(tf::DataType dtype, const tf::TensorShape& shape) {
  // DataTypeSize is 0 for types that are more than their bytes.
  const size_t size = shape.num_elements() * tf::DataTypeSize(dtype);
  if (size > 0 && size <= InlineBuffer::kCapacity) {
    using Buffer = tf::core::RefCountPtr<tf::TensorBuffer>;
    return tf::Tensor(dtype, shape, Buffer(new InlineBuffer(size)));
  }
  tf::Tensor tensor(RowAllocator(), dtype, shape);
  if (!tensor.IsInitialized()) throw std::bad_alloc();
  return tensor;
}

std::unique_ptr<tf::Device> MakeRowDevice(tf::Device* cpu) {
  return std::make_unique<RowDevice>(cpu);
}

}  // namespace tfco
