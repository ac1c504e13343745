// Tensors as the layouts of cc/core/aggregate/text.h. Each function checks
// types and shapes, and gives a Text that lasts as long as the tensors do.

#ifndef TFCO_CC_KERNELS_GROUPS_TEXT_COMPONENTS_H_
#define TFCO_CC_KERNELS_GROUPS_TEXT_COMPONENTS_H_

#include <memory>

#include "cc/core/aggregate/text.h"
#include "cc/kernels/kernel.h"

namespace tfco {

absl::Status ToOffsetText(const tf::Tensor& offsets, const tf::Tensor& bytes,
                          std::shared_ptr<const Text>* text);

absl::Status ToViewText(const tf::Tensor& views, Span<const tf::Tensor> buffers,
                        std::shared_ptr<const Text>* text);

absl::Status ToCodedText(const tf::Tensor& codes, CodedText::Entries entries,
                         std::shared_ptr<const Text>* text);

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_GROUPS_TEXT_COMPONENTS_H_
