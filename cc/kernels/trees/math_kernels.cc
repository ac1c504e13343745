#include "cc/core/stock_math.h"
#include "cc/kernels/kernel.h"

namespace tfco {
namespace {

template <void (*kFunction)(Span<const float>, float*)>
class ElementwiseKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    const tf::Tensor& x = context->input(0);
    Span<float> y;
    TF_RETURN_IF_ERROR(AllocateOutput(context, 0, x.shape().dim_sizes(), &y));
    kFunction(Elements<float>(x), y.data());
    return absl::OkStatus();
  }
};

TFCO_REGISTER_KERNEL("ExpLikeStock", ElementwiseKernel<ExpLikeStock>);
TFCO_REGISTER_KERNEL("ReciprocalLikeStock",
                     ElementwiseKernel<ReciprocalLikeStock>);

}  // namespace
}  // namespace tfco
