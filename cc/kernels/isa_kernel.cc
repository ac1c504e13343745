#include <vector>

#include "cc/core/simd/isa.h"
#include "cc/kernels/kernel.h"

namespace tfco {
namespace {

class InstructionSetsKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    std::vector<tf::tstring> names;
    for (const Isa& isa : Isas()) names.emplace_back(isa.name);
    TF_RETURN_IF_ERROR(WriteVector(context, 0, names));
    return WriteScalar(context, 1, int64_t{&ActiveIsa() - Isas().begin()});
  }
};

TFCO_REGISTER_KERNEL("InstructionSets", InstructionSetsKernel);

}  // namespace
}  // namespace tfco
