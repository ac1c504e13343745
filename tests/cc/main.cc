// Runs the tests on each instruction set. Takes doctest's options.

#define DOCTEST_CONFIG_IMPLEMENT
#include <cstdio>

#include "tests/cc/testing.h"

int main(int argc, char** argv) {
  int failed = 0;
  for (const tfco::Isa& isa : tfco::Isas()) {
    if (!isa.is_supported()) {
      std::printf("== %s: skipped, this CPU lacks it\n", isa.name);
      continue;
    }
    std::printf("== %s\n", isa.name);
    tfco::LimitIsa(isa);
    doctest::Context context(argc, argv);
    context.setOption("no-intro", true);
    failed |= context.run();
  }
  return failed;
}
