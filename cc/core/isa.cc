#include "cc/core/isa.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>

namespace tfco {
namespace {

Isa DetectIsa() {
#if TFCO_HAS_AVX2
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2")) return Isa::kAvx2;
#endif
  return Isa::kPortable;
}

Isa active_isa = DetectIsa();

Status ApplyIsaVariable() {
  const char* const setting = std::getenv("TFCO_MAX_ISA");
  if (setting == nullptr || *setting == '\0') return {};
  std::string names;
  for (const auto& [isa, name] : kIsas) {
    if (std::strcmp(setting, name) == 0) {
      LimitIsa(isa);
      return {};
    }
    names.append(names.empty() ? "" : ", ").append(name);
  }
  return Status::Invalid(
      "the environment variable TFCO_MAX_ISA must be one of ", names, ", got '",
      setting, "'");
}

const Status variable_status = ApplyIsaVariable();

}  // namespace

Isa ActiveIsa() { return active_isa; }

const Status& CheckIsaVariable() { return variable_status; }

void LimitIsa(Isa limit) { active_isa = std::min(limit, DetectIsa()); }

}  // namespace tfco
