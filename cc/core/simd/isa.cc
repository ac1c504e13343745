#include "cc/core/simd/isa.h"

#include <cstdlib>
#include <cstring>
#include <iterator>
#include <string>

namespace tfco {

extern const Routines kAvx2Routines, kAvx512Routines, kNeonRoutines;

namespace {

bool Always() { return true; }

#if defined(__x86_64__)
bool HasAvx2() {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2");
}

// The four parts that every such CPU since Skylake has.
bool HasAvx512() {
  return HasAvx2() && __builtin_cpu_supports("avx512f") &&
         __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl");
}
#endif

constexpr Isa kIsas[] = {
    {"portable", Always, nullptr},
#if defined(__x86_64__)
    {"avx2", HasAvx2, &kAvx2Routines},
    {"avx512", HasAvx512, &kAvx512Routines},
#elif defined(__AARCH64EL__)
    {"neon", Always, &kNeonRoutines},
#endif
};

Status ApplyIsaVariable() {
  LimitIsa(Isas().back());
  const char* const setting = std::getenv("TFCO_MAX_ISA");
  if (setting == nullptr || *setting == '\0') return {};
  std::string names;
  for (const Isa& isa : kIsas) {
    if (std::strcmp(setting, isa.name) == 0) {
      LimitIsa(isa);
      return {};
    }
    names.append(names.empty() ? "" : ", ").append(isa.name);
  }
  return Status::Invalid(
      "the environment variable TFCO_MAX_ISA must be one of ", names, ", got '",
      setting, "'");
}

const Status variable_status = ApplyIsaVariable();

}  // namespace

const Isa* internal::active_isa = kIsas;

Span<const Isa> Isas() { return {kIsas, std::size(kIsas)}; }

const Status& CheckIsaVariable() { return variable_status; }

void LimitIsa(const Isa& limit) {
  const Isa* isa = &limit;
  while (!isa->is_supported()) --isa;
  internal::active_isa = isa;
}

}  // namespace tfco
