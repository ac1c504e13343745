// doctest, and what our tests add to it. main.cc runs every test once for each
// instruction set that the CPU has.

#ifndef TFCO_TESTS_CC_TESTING_H_
#define TFCO_TESTS_CC_TESTING_H_

#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "cc/core/simd/isa.h"
#include "cc/core/status.h"

// Both print the status's message when they fail.
#define REQUIRE_OK(...) REQUIRE((__VA_ARGS__).message() == "")
#define REQUIRE_FAILS(status, words) \
  REQUIRE((status).message() == ::tfco::testing::Containing{words})

namespace tfco::testing {

// Equals any text that contains `words`.
struct Containing {
  friend bool operator==(const std::string& text, const Containing& wanted) {
    return text.find(wanted.words) != std::string::npos;
  }
  friend doctest::String toString(const Containing& wanted) {
    return ("..." + wanted.words + "...").c_str();
  }

  std::string words;
};

// Calls `body` on the portable path, for a result to compare with.
template <typename Body>
auto Portably(const Body& body) {
  struct Restore {
    const Isa& isa = ActiveIsa();
    ~Restore() { LimitIsa(isa); }
  } restore;
  LimitIsa(Isas()[0]);
  return body();
}

}  // namespace tfco::testing

template <typename T, typename Allocator>
struct doctest::StringMaker<std::vector<T, Allocator>> {
  static String convert(const std::vector<T, Allocator>& elements) {
    constexpr size_t kShown = 32;
    String text = "{";
    for (size_t i = 0; i < elements.size() && i < kShown; ++i) {
      text += (i > 0 ? ", " : "") + toString(elements[i]);
    }
    return text + (elements.size() > kShown ? ", ...}" : "}");
  }
};

#endif  // TFCO_TESTS_CC_TESTING_H_
