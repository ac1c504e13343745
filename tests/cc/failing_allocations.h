#ifndef TFCO_TESTS_CC_FAILING_ALLOCATIONS_H_
#define TFCO_TESTS_CC_FAILING_ALLOCATIONS_H_

#include <cstdint>
#include <functional>

namespace tfco::testing {

// Calls `body`, and makes operator new throw std::bad_alloc once it has
// succeeded `successes` times on this thread. Returns whether `body` threw it.
// To reach every allocation:
//
//   for (int n = 0; RunsOutOfMemory(n, update); ++n) REQUIRE(unchanged);
bool RunsOutOfMemory(int64_t successes, const std::function<void()>& body);

}  // namespace tfco::testing

#endif  // TFCO_TESTS_CC_FAILING_ALLOCATIONS_H_
