#include "cc/core/envelope.h"

#include "tests/cc/testing.h"

namespace tfco {
namespace {

constexpr Envelope kLetter = {"letter", "DEAR", 2, 3};

std::string Sealed(uint32_t version) {
  Envelope envelope = kLetter;
  envelope.version = version;
  std::string bytes = envelope.Begin() + "body";
  Envelope::Seal(&bytes);
  return bytes;
}

TEST_CASE("Envelope opens its own version and earlier ones") {
  Envelope::Contents contents;
  for (const uint32_t version : {1, 3}) {
    const std::string bytes = Sealed(version);
    REQUIRE_OK(kLetter.Open(bytes, &contents));
    REQUIRE(contents.version == version);
    REQUIRE(std::string(contents.body) == "body");
  }
  REQUIRE_FAILS(kLetter.Open(Sealed(0), &contents), "format version 0");
  REQUIRE_FAILS(kLetter.Open(Sealed(256), &contents), "format version 256");
}

TEST_CASE("Envelope refuses every truncation and every changed bit") {
  const std::string bytes = Sealed(3);
  Envelope::Contents contents;
  for (size_t place = 0; place < bytes.size(); ++place) {
    const bool in_magic = place < kLetter.magic.size();
    REQUIRE_FAILS(kLetter.Open(bytes.substr(0, place), &contents),
                  (in_magic ? "not a letter" : "cut short"));
    for (int bit = 0; bit < 8; ++bit) {
      std::string changed = bytes;
      changed[place] ^= 1 << bit;
      REQUIRE_FAILS(kLetter.Open(changed, &contents),
                    (in_magic ? "not a letter" : "damaged"));
    }
  }
}

}  // namespace
}  // namespace tfco
