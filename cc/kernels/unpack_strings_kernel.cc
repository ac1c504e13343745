// UnpackStrings, which cc/ops/support_ops.cc describes.

#include <algorithm>

#include "cc/kernels/kernel.h"

namespace tfco {
namespace {

class UnpackStringsKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    const Span<const char> bytes = Elements<char>(context->input(0));
    const Span<const int64_t> offsets = Elements<int64_t>(context->input(1));
    if (offsets.empty() || offsets.front() < 0 ||
        !std::is_sorted(offsets.begin(), offsets.end()) ||
        static_cast<size_t>(offsets.back() - offsets.front()) != bytes.size()) {
      return InvalidArgument("the ", offsets.size(),
                             " offsets must ascend and span ", bytes.size(),
                             " bytes");
    }
    Span<tf::tstring> strings;
    TF_RETURN_IF_ERROR(AllocateOutput(
        context, 0, {static_cast<int64_t>(offsets.size()) - 1}, &strings));
    for (size_t i = 0; i < strings.size(); ++i) {
      if (const size_t size = offsets[i + 1] - offsets[i]; size > 0) {
        strings[i].assign(&bytes[offsets[i] - offsets.front()], size);
      }
    }
    return absl::OkStatus();
  }
};

TFCO_REGISTER_KERNEL("UnpackStrings", UnpackStringsKernel);

}  // namespace
}  // namespace tfco
