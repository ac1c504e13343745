#ifndef TFCO_CC_KERNELS_TREES_ENSEMBLE_RESOURCE_H_
#define TFCO_CC_KERNELS_TREES_ENSEMBLE_RESOURCE_H_

#include <string>

#include "cc/core/trees/ensemble_store.h"
#include "cc/kernels/kernel.h"
#include "cc/kernels/resource.h"

namespace tfco {

using Snapshot = EnsembleStore::Snapshot;

class EnsembleResource : public tf::ResourceBase, public EnsembleStore {
 public:
  using EnsembleStore::EnsembleStore;

  std::string DebugString() const override { return "tree ensemble"; }
};

// The current version of the ensemble whose handle is input 0.
inline absl::Status FindEnsemble(tf::OpKernelContext* context,
                                 Snapshot* ensemble) {
  tf::core::RefCountPtr<EnsembleResource> resource;
  TF_RETURN_IF_ERROR(FindResource(context, 0, &resource));
  *ensemble = resource->Get();
  return absl::OkStatus();
}

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_TREES_ENSEMBLE_RESOURCE_H_
