// `make test-threads` runs the tests with "threads" in their name under
// ThreadSanitizer.

#ifndef TFCO_TESTS_CC_THREADS_H_
#define TFCO_TESTS_CC_THREADS_H_

#include <functional>
#include <thread>
#include <utility>
#include <vector>

namespace tfco::testing {

// A Scheduler that starts a thread for each closure, and joins them at its end.
class Threads {
 public:
  ~Threads() {
    for (std::thread& thread : threads_) thread.join();
  }

  void operator()(std::function<void()> work) {
    threads_.emplace_back(std::move(work));
  }

 private:
  std::vector<std::thread> threads_;
};

}  // namespace tfco::testing

#endif  // TFCO_TESTS_CC_THREADS_H_
