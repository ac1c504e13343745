#include "cc/core/envelope.h"

#include <cstring>

namespace tfco {

std::string Envelope::Begin() const {
  return std::string(magic).append(reinterpret_cast<const char*>(&version),
                                   version_bytes);
}

void Envelope::Seal(std::string* bytes) {
  ByteWriter(bytes).Write(Crc32(*bytes));
}

Status Envelope::Open(std::string_view bytes, Contents* contents) const {
  if (bytes.substr(0, magic.size()) != magic) {
    return Status::Invalid("these ", bytes.size(), " bytes are not a ", noun);
  }
  const auto damaged = [&] {
    return Status::Invalid("the ", noun, "'s ", bytes.size(),
                           " bytes are cut short or damaged: the checksum "
                           "does not match");
  };
  const size_t header_size = magic.size() + version_bytes;
  uint32_t stored_version = 0, checksum = 0;
  if (bytes.size() < header_size + sizeof checksum) return damaged();

  // Before the checksum, which a later version may compute in another way.
  std::memcpy(&stored_version, &bytes[magic.size()], version_bytes);
  if (stored_version < 1 || stored_version > version) {
    return Status::Invalid("the ", noun, " has format version ", stored_version,
                           ", but this release reads up to ", version,
                           ": it is from a later release, or damaged");
  }
  const std::string_view checked =
      bytes.substr(0, bytes.size() - sizeof checksum);
  std::memcpy(&checksum, &bytes[checked.size()], sizeof checksum);
  if (checksum != Crc32(checked)) return damaged();
  *contents = {stored_version, checked.substr(header_size)};
  return {};
}

}  // namespace tfco
