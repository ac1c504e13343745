// The bytes of a RollingState, then an update, lookups and forgetting. The
// input is what follows the definition, without the checksum.

#include <cstdlib>

#include "cc/core/envelope.h"
#include "tests/cc/rolling/events.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tfco;
  RollingState state = testing::EmptyState(kForever);
  static const std::string empty = state.Serialize();
  // An empty state ends with its types, a time and the checksum.
  const size_t tail = state.types().size() + sizeof(Time) + sizeof(uint32_t);
  std::string bytes = empty.substr(0, empty.size() - tail);
  bytes.append(data, data + size);
  Envelope::Seal(&bytes);
  if (!state.Restore(bytes).ok()) {
    if (state.Serialize() != empty) std::abort();
    return 0;
  }
  bytes = state.Serialize();
  if (!state.Restore(bytes).ok() || state.Serialize() != bytes) std::abort();
  static const testing::Events events(8, 2, 100, 0);
  const testing::Found before(state, events);
  if (!state.Update(events.rows()).ok() && state.Serialize() != bytes) {
    std::abort();
  }
  const testing::Found after(state, events);
  state.Forget({50});
  state.Forget(kForever);
  return 0;
}
