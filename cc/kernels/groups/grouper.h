#ifndef TFCO_CC_KERNELS_GROUPS_GROUPER_H_
#define TFCO_CC_KERNELS_GROUPS_GROUPER_H_

#include <memory>

#include "cc/kernels/groups/checkpoint_entries.h"

namespace tfco {

using tf::data::IteratorContext;

// Turns the elements of one pass into groups. Calls never overlap, and Add and
// Next run with subnormals flushed to zero.
class Grouper {
 public:
  virtual ~Grouper() = default;

  // The dataset whose elements Add takes, or null if it needs none. A grouper
  // that does the work of `input` itself names one further upstream.
  virtual const tf::data::DatasetBase* Source(
      const tf::data::DatasetBase& input) const {
    return &input;
  }

  // The context in which to ask the source for elements, if not the caller's.
  virtual std::unique_ptr<IteratorContext> SourceContext(
      IteratorContext*) const {
    return nullptr;
  }

  // Takes the next element. On failure it is dropped, and the pass may go on.
  virtual absl::Status Add(IteratorContext* context, Tensors element) = 0;

  // Whether a failure has left the state unfit to go on with.
  virtual bool Broken() const { return false; }

  // Called once, after the last element; and after Read, if that came before.
  virtual void EndInput() = 0;

  // Whether Next can proceed without more input.
  virtual bool Ready() const = 0;

  // Gives up a finished group and frees its state, even on failure. May leave
  // `out` empty after doing work of another kind.
  virtual absl::Status Next(IteratorContext* context, Tensors* out) = 0;

  virtual absl::Status Write(StateWriter* writer) = 0;

  // Called at most once, before anything else.
  virtual absl::Status Read(StateReader* reader) = 0;
};

}  // namespace tfco

#endif  // TFCO_CC_KERNELS_GROUPS_GROUPER_H_
