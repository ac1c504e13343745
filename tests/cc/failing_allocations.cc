#include "tests/cc/failing_allocations.h"

#include <cstdlib>
#include <new>

namespace {

constexpr int64_t kNoLimit = -1;
thread_local int64_t successes_left = kNoLimit;

}  // namespace

void* operator new(size_t size, const std::nothrow_t&) noexcept {
  if (successes_left == 0) return nullptr;
  if (successes_left != kNoLimit) --successes_left;
  return std::malloc(size > 0 ? size : 1);
}
void* operator new(size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept {
  std::free(memory);
}

namespace tfco::testing {

bool RunsOutOfMemory(int64_t successes, const std::function<void()>& body) {
  struct Limit {
    explicit Limit(int64_t successes) { successes_left = successes; }
    ~Limit() { successes_left = kNoLimit; }
  };
  try {
    const Limit limit(successes);
    body();
  } catch (const std::bad_alloc&) {
    return true;
  }
  return false;
}

}  // namespace tfco::testing
