// UnpackStrings and UnpackStringViews, which cc/ops/support_ops.cc describes.

#include <algorithm>
#include <vector>

#include "cc/kernels/groups/columns.h"
#include "cc/kernels/groups/text_components.h"

namespace tfco {
namespace {

// Those that `missing` marks stay empty.
absl::Status WriteStrings(tf::OpKernelContext* context, const Text& text,
                          const bool* missing) {
  constexpr int64_t kNanosecondsPerString = 10;
  const int64_t size = text.size();
  Span<tf::tstring> strings;
  TF_RETURN_IF_ERROR(AllocateOutput(context, 0, {size}, &strings));
  const auto write = [&](int64_t chunk) {
    const size_t start = chunk * kChunkRows;
    const auto run = Selection::Run(start, std::min(kChunkRows, size - start));
    TF_RETURN_IF_ERROR(FromCore(text.Check(run, missing)));
    std::string_view views[kChunkRows];
    text.View(run, views);
    for (size_t i = 0; i < run.size; ++i) {
      if (views[i].empty() || (missing && missing[start + i])) continue;
      StoreString(views[i], &strings[start + i]);
    }
    return absl::OkStatus();
  };
  return ParallelFor(context, (size + kChunkRows - 1) / kChunkRows,
                     size * kNanosecondsPerString, write);
}

class UnpackStringsKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    std::shared_ptr<const Text> text;
    TF_RETURN_IF_ERROR(
        ToOffsetText(context->input(1), context->input(0), &text));
    return WriteStrings(context, *text, nullptr);
  }
};

class UnpackStringViewsKernel : public Kernel {
 public:
  using Kernel::Kernel;

 private:
  absl::Status Run(tf::OpKernelContext* context) override {
    tf::OpInputList buffer_list, masks;
    TF_RETURN_IF_ERROR(context->input_list("buffers", &buffer_list));
    TF_RETURN_IF_ERROR(context->input_list("missing", &masks));
    TF_RETURN_IF_ERROR(CheckRange("M", masks.size(), 0, 1));
    std::vector<tf::Tensor> buffers;
    for (const tf::Tensor& buffer : buffer_list) buffers.push_back(buffer);
    std::shared_ptr<const Text> text;
    TF_RETURN_IF_ERROR(ToViewText(context->input(0), buffers, &text));
    if (masks.size() == 0) return WriteStrings(context, *text, nullptr);
    const Span<const bool> missing = Elements<bool>(masks[0]);
    if (masks[0].dims() != 1 || missing.size() != text->size()) {
      return InvalidArgument("missing must have shape [", text->size(),
                             "], got ", masks[0].shape().DebugString());
    }
    return WriteStrings(context, *text, missing.data());
  }
};

TFCO_REGISTER_KERNEL("UnpackStrings", UnpackStringsKernel);
TFCO_REGISTER_KERNEL("UnpackStringViews", UnpackStringViewsKernel);

}  // namespace
}  // namespace tfco
