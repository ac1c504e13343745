// Reading the arguments of the tree ops, which are many and must fit together.

#ifndef TFCO_CC_KERNELS_TREES_ARGUMENTS_H_
#define TFCO_CC_KERNELS_TREES_ARGUMENTS_H_

#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "cc/kernels/kernel.h"

namespace tfco {

inline constexpr int64_t kAnySize = -1;

// An input called `name`, or entry `position` of the list of that name.
struct Argument {
  Argument(const char* name, int position = -1)
      : name(name), position(position) {}

  std::string ToString() const {
    return position < 0 ? name : absl::StrCat(name, "[", position, "]");
  }

  const char* name;
  int position;
};

// Gives an input, which must have the sizes in `shape`, or any for kAnySize.
inline absl::Status ReadTensor(tf::OpKernelContext* context, Argument argument,
                               absl::Span<const int64_t> shape,
                               const tf::Tensor** tensor) {
  int begin, end;
  TF_RETURN_IF_ERROR(
      context->op_kernel().InputRange(argument.name, &begin, &end));
  *tensor = &context->input(begin + std::max(argument.position, 0));
  bool fits = (*tensor)->dims() == static_cast<int>(shape.size());
  for (size_t i = 0; fits && i < shape.size(); ++i) {
    fits = shape[i] == kAnySize || shape[i] == (*tensor)->dim_size(i);
  }
  if (fits) return absl::OkStatus();
  const auto print = [](std::string* text, int64_t size) {
    absl::StrAppend(text, size == kAnySize ? "?" : absl::StrCat(size));
  };
  return InvalidArgument(argument.ToString(), " must have shape [",
                         absl::StrJoin(shape, ",", print), "], got ",
                         (*tensor)->shape().DebugString());
}

// The same, for its elements.
template <typename T>
absl::Status ReadArray(tf::OpKernelContext* context, Argument argument,
                       absl::Span<const int64_t> shape,
                       Span<const T>* elements) {
  const tf::Tensor* tensor = nullptr;
  TF_RETURN_IF_ERROR(ReadTensor(context, argument, shape, &tensor));
  *elements = Elements<T>(*tensor);
  return absl::OkStatus();
}

// For messages: the start of `text`, in printable characters.
inline std::string Quoted(const tf::tstring& text) {
  constexpr size_t kShown = 64;
  return absl::StrCat("\"",
                      absl::CEscape(absl::string_view(text).substr(0, kShown)),
                      text.size() > kShown ? "...\"" : "\"");
}

// A kernel with the attribute `logits_dimension`.
class LogitsKernel : public Kernel {
 public:
  explicit LogitsKernel(tf::OpKernelConstruction* context) : Kernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("logits_dimension", &dimension_));
  }

 protected:
  int32_t dimension_ = 0;
};

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_TREES_ARGUMENTS_H_
