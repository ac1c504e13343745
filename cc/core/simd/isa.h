// The run-time choice of an instruction set: the one place that lists them.
// vector-inl.h says how to add one.

#ifndef TFCO_CC_CORE_SIMD_ISA_H_
#define TFCO_CC_CORE_SIMD_ISA_H_

#include "cc/core/span.h"
#include "cc/core/status.h"

namespace tfco {

struct Routines;

struct Isa {
  const char* name;
  bool (*is_supported)();
  const Routines* routines;  // Null for the portable path.
};

// Those of this architecture, from the portable path to the widest.
Span<const Isa> Isas();

namespace internal {
extern const Isa* active_isa;
}  // namespace internal

// The widest that this CPU offers, up to the one that the environment variable
// TFCO_MAX_ISA named when the library was loaded.
inline const Isa& ActiveIsa() { return *internal::active_isa; }

// Fails if TFCO_MAX_ISA is set and is none of the names.
const Status& CheckIsaVariable();

// Takes the place of TFCO_MAX_ISA, so that tests can reach every path. `limit`
// is an element of Isas(). Not thread-safe.
void LimitIsa(const Isa& limit);

}  // namespace tfco

#endif  // TFCO_CC_CORE_SIMD_ISA_H_
