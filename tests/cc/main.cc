// Runs the tests on each instruction set. Takes doctest's options.

#define DOCTEST_CONFIG_IMPLEMENT
#include <cstdio>

#include "tests/cc/testing.h"

int main(int argc, char** argv) {
  int failed = 0;
  for (const auto& [isa, name] : tfco::kIsas) {
    tfco::LimitIsa(isa);
    if (tfco::ActiveIsa() != isa) {
      std::printf("== %s: skipped, this CPU lacks it\n", name);
      continue;
    }
    std::printf("== %s\n", name);
    doctest::Context context(argc, argv);
    context.setOption("no-intro", true);
    failed |= context.run();
  }
  return failed;
}
