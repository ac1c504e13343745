#ifndef TFCO_CC_CORE_PARALLEL_H_
#define TFCO_CC_CORE_PARALLEL_H_

#include <cstdint>
#include <functional>

namespace tfco {

// Starts a closure on another thread, now or later.
using Scheduler = std::function<void(std::function<void()>)>;

// Calls `task(i)` once for each i in [0, count), on the calling thread and on
// up to `helpers` others. The caller claims tasks too and waits only for
// claimed ones, so a slow or busy pool never holds it up.
//
// It throws only what a task threw, and only once no task is running. If there
// is no memory to recruit helpers, the caller does their work.
void RunTasks(int64_t count, int64_t helpers, const Scheduler& schedule,
              const std::function<void(int64_t)>& task);

}  // namespace tfco

#endif  // TFCO_CC_CORE_PARALLEL_H_
