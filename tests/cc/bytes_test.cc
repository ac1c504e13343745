#include "cc/core/bytes.h"

#include <vector>

#include "tests/cc/testing.h"

namespace tfco {
namespace {

TEST_CASE("Crc32 gives the standard check value") {
  REQUIRE(Crc32("") == 0);
  REQUIRE(Crc32("123456789") == 0xCBF43926);
}

TEST_CASE("Byte reader refuses every truncation") {
  const std::vector<double> written = {1.5, -2};
  std::string bytes;
  ByteWriter(&bytes).WriteArray(written);
  std::vector<double> read;
  for (size_t size = 0; size < bytes.size(); ++size) {
    REQUIRE(!ByteReader({bytes.data(), size}).ReadArray(&read));
  }
  REQUIRE(ByteReader(bytes).ReadArray(&read));
  REQUIRE(read == written);
}

}  // namespace
}  // namespace tfco
