#include "cc/core/parallel.h"

#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <new>

namespace tfco {
namespace {

// Tasks that threads claim one at a time.
class TaskQueue {
 public:
  TaskQueue(int64_t count, const std::function<void(int64_t)>& task)
      : count_(count), task_(task) {}

  void Work() {
    int64_t done = 0;
    for (int64_t i; (i = next_++) < count_; ++done) {
      try {
        task_(i);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        thrown_ = std::current_exception();
      }
    }
    const std::lock_guard lock(mutex_);
    done_ += done;
    if (done_ == count_) all_done_.notify_one();
  }

  void Wait() {
    std::unique_lock lock(mutex_);
    all_done_.wait(lock, [this] { return done_ == count_; });
    if (thrown_) std::rethrow_exception(std::move(thrown_));
  }

 private:
  const int64_t count_;
  // Dangles once Wait returns, when no task is left to claim.
  const std::function<void(int64_t)>& task_;
  std::atomic<int64_t> next_ = 0;

  std::mutex mutex_;
  std::condition_variable all_done_;
  int64_t done_ = 0;
  std::exception_ptr thrown_;
};

}  // namespace

void RunTasks(int64_t count, int64_t helpers, const Scheduler& schedule,
              const std::function<void(int64_t)>& task) {
  std::shared_ptr<TaskQueue> queue;
  try {
    if (helpers > 0) queue = std::make_shared<TaskQueue>(count, task);
    for (int64_t i = 0; i < helpers; ++i) schedule([queue] { queue->Work(); });
  } catch (const std::bad_alloc&) {
    // Helpers only add speed.
  }
  if (queue == nullptr) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  queue->Work();
  queue->Wait();
}

}  // namespace tfco
