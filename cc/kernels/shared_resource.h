// A resource that a Python object owns, and that a SavedModel shares by name.

#ifndef TFCO_CC_KERNELS_SHARED_RESOURCE_H_
#define TFCO_CC_KERNELS_SHARED_RESOURCE_H_

#include <string>

#include "cc/kernels/resource.h"

namespace tfco {

struct SharedResource : tf::ResourceBase {
  // Messages call it by the name of its Python class, and then by `noun`.
  SharedResource(const char* class_name, const char* noun)
      : class_name(class_name), noun(noun) {}

  std::string DebugString() const override { return class_name; }

  // With Unimplemented, TensorFlow would store a handle that leads nowhere.
  absl::Status AsGraphDef(tf::GraphDefBuilder*, tf::Node**) const override {
    return absl::FailedPreconditionError(absl::StrCat(
        "a dataset that uses a ", class_name,
        " cannot be serialized, as snapshot and the tf.data service do. Use "
        "the ",
        noun, " after that step"));
  }

  const char* const class_name;
  const char* const noun;
  std::string shared_name;  // Empty if it never had one.
};

// Makes a Resource of `arguments`, and puts its handle in output 0. If it has a
// `shared_name`, only the first call makes it, and the resource manager holds a
// reference as each handle does.
template <typename Resource, typename... Arguments>
absl::Status OutputHandle(tf::OpKernelContext* context,
                          const std::string& shared_name,
                          const Arguments&... arguments) {
  tf::ResourceMgr& manager = *context->resource_manager();
  Resource* resource = nullptr;
  const auto create = [&](Resource** created) {
    tf::core::RefCountPtr<Resource> made(new Resource(arguments...));
    made->shared_name = shared_name;
    *created = made.release();
    return absl::OkStatus();
  };
  TF_RETURN_IF_ERROR(shared_name.empty() ? create(&resource)
                                         : manager.LookupOrCreate<Resource>(
                                               manager.default_container(),
                                               shared_name, &resource, create));
  // It takes over our reference.
  const auto handle = tf::ResourceHandle::MakeRefCountingHandle(
      resource, context->device()->name());
  if (shared_name.empty()) {
    // Serializing a dataset reaches AsGraphDef only through the manager.
    TF_RETURN_IF_ERROR(
        manager.CreateUnowned(handle.container(), handle.name(), resource));
  }
  return WriteScalar(context, 0, handle);
}

// Takes the name away, so that the resource goes with its last handle.
template <typename Resource>
class UnshareKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    tf::core::RefCountPtr<Resource> resource;
    TF_RETURN_IF_ERROR(FindResource(context, 0, &resource));
    tf::ResourceMgr& manager = *context->resource_manager();
    const absl::Status status = manager.Delete<Resource>(
        manager.default_container(), resource->shared_name);
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }
};

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_SHARED_RESOURCE_H_
