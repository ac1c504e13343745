#include "cc/kernels/kernel.h"

#include <algorithm>
#include <mutex>

#include "cc/core/parallel.h"
#include "cc/core/simd/isa.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"

namespace tfco {
namespace {

// About twice what it costs to wake a thread.
constexpr int64_t kNanosecondsPerThread = 50'000;

// Made ahead of time, as a copy needs no memory.
const absl::Status kOutOfMemory = absl::ResourceExhaustedError("out of memory");

}  // namespace

absl::Status OutOfMemory() { return kOutOfMemory; }

void Kernel::Compute(tf::OpKernelContext* context) {
  const absl::Status status = CatchOutOfMemory([&] {
    TF_RETURN_IF_ERROR(FromCore(CheckIsaVariable()));
    return Run(context);
  });
  if (status.ok()) return;
  context->SetStatus(CatchOutOfMemory([&] {
    return absl::Status(status.code(),
                        absl::StrCat(type_string(), ": ", status.message()));
  }));
}

absl::Status ParallelFor(tf::OpKernelContext* context, int64_t count,
                         int64_t nanoseconds,
                         const std::function<absl::Status(int64_t)>& task) {
  const auto& pool = *context->device()->tensorflow_cpu_worker_threads();
  const int64_t threads =
      std::min<int64_t>({count, nanoseconds / kNanosecondsPerThread,
                         pool.num_threads, tf::GetPerThreadMaxParallelism()});
  const auto schedule = [&pool](std::function<void()> work) {
    pool.workers->Schedule(
        [work = std::move(work), mode = tsl::port::GetDenormalState()] {
          const tsl::port::ScopedRestoreFlushDenormalState restore;
          tsl::port::SetDenormalState(mode);
          work();
        });
  };
  std::mutex mutex;
  int64_t first_failed = count;
  absl::Status failure;
  const auto run = [&](int64_t i) {
    absl::Status status = CatchOutOfMemory([&] { return task(i); });
    if (status.ok()) return;
    const std::lock_guard lock(mutex);
    if (i > first_failed) return;
    first_failed = i;
    failure = std::move(status);
  };
  // A std::function of a reference allocates nothing.
  RunTasks(count, threads - 1, std::cref(schedule), std::cref(run));
  return failure;
}

}  // namespace tfco
