// The frame around all bytes that we store: a magic string, a version, the
// body, and the CRC-32 of those three.

#ifndef TFCO_CC_CORE_ENVELOPE_H_
#define TFCO_CC_CORE_ENVELOPE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "cc/core/bytes.h"
#include "cc/core/status.h"

namespace tfco {

struct Envelope {
  struct Contents {
    uint32_t version = 0;
    std::string_view body;
  };

  // The bytes that come before the body. Append the body, then call Seal.
  std::string Begin() const;
  static void Seal(std::string* bytes);

  // Takes untrusted bytes of any version from 1 to the current one. The body is
  // a view of `bytes`.
  Status Open(std::string_view bytes, Contents* contents) const;

  std::string_view noun;  // What messages call the contents.
  std::string_view magic;
  size_t version_bytes;  // 1 to 4.
  uint32_t version;      // The one that is written.
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_ENVELOPE_H_
