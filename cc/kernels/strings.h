#ifndef TFCO_CC_KERNELS_STRINGS_H_
#define TFCO_CC_KERNELS_STRINGS_H_

#include <cstdlib>
#include <new>

#include "tensorflow/core/platform/tstring.h"

namespace tfco {

// Gives `out` a size, and returns its bytes to be written. A tstring does not
// check its malloc, so this hands it a buffer to own, or throws std::bad_alloc.
inline char* AllocateString(size_t size, tensorflow::tstring* out) {
  static_assert(sizeof(tensorflow::tstring) == sizeof(TF_TString));
  auto* const raw = reinterpret_cast<TF_TString*>(out);
  if (size <= TF_TString_SmallCapacity) {
    return TF_TString_ResizeUninitialized(raw, size);
  }
  char* const bytes = static_cast<char*>(std::malloc(size + 1));
  if (bytes == nullptr) throw std::bad_alloc();
  bytes[size] = '\0';
  TF_TString_Dealloc(raw);
  raw->u.large = {TF_TString_ToInternalSizeT(size, TF_TSTR_LARGE), size, bytes};
  return bytes;
}

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_STRINGS_H_
