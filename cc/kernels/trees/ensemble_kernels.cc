// The kernels that store a tree ensemble and give it back.

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "cc/core/trees/node_tables.h"
#include "cc/kernels/trees/arguments.h"
#include "cc/kernels/trees/ensemble_resource.h"

namespace tfco {
namespace {

absl::Status ReadEnsemble(tf::OpKernelContext* context, Ensemble* ensemble) {
  tf::tstring serialized;
  TF_RETURN_IF_ERROR(
      ReadScalar(context, "tree_ensemble_serialized", &serialized));
  return FromCore(ensemble->Parse({serialized.data(), serialized.size()}),
                  "tree_ensemble_serialized: ");
}

absl::Status ReadStampedEnsemble(tf::OpKernelContext* context,
                                 Snapshot* snapshot) {
  const auto ensemble = std::make_shared<StampedEnsemble>();
  *snapshot = ensemble;
  TF_RETURN_IF_ERROR(ReadScalar(context, "stamp_token", &ensemble->stamp));
  return ReadEnsemble(context, ensemble.get());
}

class CreateKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    Snapshot ensemble;
    TF_RETURN_IF_ERROR(ReadStampedEnsemble(context, &ensemble));
    return CreateResourceOnce(context, tf::core::RefCountPtr<EnsembleResource>(
                                           new EnsembleResource(ensemble)));
  }
};

class DeserializeKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    tf::core::RefCountPtr<EnsembleResource> resource;
    TF_RETURN_IF_ERROR(FindResource(context, 0, &resource));
    Snapshot ensemble;
    TF_RETURN_IF_ERROR(ReadStampedEnsemble(context, &ensemble));
    resource->Replace(std::move(ensemble));
    return absl::OkStatus();
  }
};

class SerializeKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    Snapshot ensemble;
    TF_RETURN_IF_ERROR(FindEnsemble(context, &ensemble));
    const std::string serialized = ensemble->Serialize();
    if (serialized.size() > kMaxEnsembleBytes) {
      return absl::FailedPreconditionError(
          absl::StrCat("the ensemble has grown to ", serialized.size(),
                       " bytes, but the limit is ", kMaxEnsembleBytes));
    }
    TF_RETURN_IF_ERROR(WriteScalar(context, 0, ensemble->stamp));
    return WriteScalar(context, 1, tf::tstring(serialized));
  }
};

class GetStatesKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    Snapshot ensemble;
    TF_RETURN_IF_ERROR(FindEnsemble(context, &ensemble));
    TF_RETURN_IF_ERROR(FromCore(ensemble->CheckTreeMetadata()));
    const size_t trees = ensemble->forest().size();
    const bool is_growing =
        trees > 0 && !ensemble->tree_metadata(trees - 1).is_finalized;
    const proto::GrowingMetadata growth = ensemble->growing_metadata();
    TF_RETURN_IF_ERROR(WriteScalar(context, 0, ensemble->stamp));
    TF_RETURN_IF_ERROR(WriteScalar<int32_t>(context, 1, trees));
    TF_RETURN_IF_ERROR(WriteScalar<int32_t>(context, 2, trees - is_growing));
    TF_RETURN_IF_ERROR(
        WriteScalar<int32_t>(context, 3, growth.num_layers_attempted));
    return WriteVector<int32_t>(context, 4,
                                {growth.last_layer_node_start,
                                 std::max(1, growth.last_layer_node_end)});
  }
};

class NodeTablesKernel : public LogitsKernel {
 public:
  using LogitsKernel::LogitsKernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    Ensemble ensemble;
    TF_RETURN_IF_ERROR(ReadEnsemble(context, &ensemble));
    NodeTables tables;
    TF_RETURN_IF_ERROR(
        FromCore(BuildNodeTables(ensemble.forest(), dimension_, &tables)));
    int index = 0;
    TF_RETURN_IF_ERROR(WriteScalar(context, index++, tables.depth));
    for (const auto* table :
         {&tables.roots, &tables.features, &tables.dimensions,
          &tables.lowest_left, &tables.highest_left, &tables.left,
          &tables.right}) {
      TF_RETURN_IF_ERROR(WriteVector(context, index++, *table));
    }
    return WriteVector(context, index, tables.leaf_values);
  }
};

TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesEnsembleResourceHandleOp",
                             tf::ResourceHandleOp<EnsembleResource>);
TFCO_REGISTER_REVIVED_KERNEL("IsBoostedTreesEnsembleInitialized",
                             IsInitializedKernel<EnsembleResource>);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesCreateEnsemble", CreateKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesDeserializeEnsemble",
                             DeserializeKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesSerializeEnsemble", SerializeKernel);
TFCO_REGISTER_REVIVED_KERNEL("BoostedTreesGetEnsembleStates", GetStatesKernel);
TFCO_REGISTER_KERNEL("EnsembleNodeTables", NodeTablesKernel);

}  // namespace
}  // namespace tfco
