#ifndef TFCO_CC_CORE_TREES_ENSEMBLE_STORE_H_
#define TFCO_CC_CORE_TREES_ENSEMBLE_STORE_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "cc/core/status.h"
#include "cc/core/trees/ensemble.h"

namespace tfco {

struct StampedEnsemble : Ensemble {
  int64_t stamp = 0;
};

// The current version of an ensemble, for any number of threads. A reader keeps
// the version that it started with, and never waits for an update to finish.
class EnsembleStore {
 public:
  using Snapshot = std::shared_ptr<const StampedEnsemble>;

  // No other store may hold `ensemble` or a copy of it. Nor may one for
  // Replace.
  explicit EnsembleStore(Snapshot ensemble) : current_(std::move(ensemble)) {}

  Snapshot Get() const {
    const std::lock_guard lock(current_mutex_);
    return current_;
  }

  void Replace(Snapshot ensemble) {
    const std::lock_guard writing(writer_mutex_);
    Publish(std::move(ensemble));
  }

  // Calls `change(Ensemble*)` on a copy, which becomes the current version with
  // the next stamp. If the call fails or throws, nothing changes.
  template <typename Change>
  Status Update(const Change& change) {
    const std::lock_guard writing(writer_mutex_);
    auto next = std::make_shared<StampedEnsemble>(*Get());
    TFCO_RETURN_IF_ERROR(change(next.get()));
    next->stamp = static_cast<uint64_t>(next->stamp) + 1;
    Publish(std::move(next));
    return {};
  }

 private:
  // Swaps, so that readers do not wait while the old version is freed.
  void Publish(Snapshot ensemble) {
    const std::lock_guard lock(current_mutex_);
    current_.swap(ensemble);
  }

  std::mutex writer_mutex_;
  mutable std::mutex current_mutex_;
  Snapshot current_;
};

}  // namespace tfco

#endif  // TFCO_CC_CORE_TREES_ENSEMBLE_STORE_H_
