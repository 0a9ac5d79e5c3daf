#include "kernels/arm.h"

#if defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace baton::kernels {
namespace {

ArmProducts detect() {
#if defined(__aarch64__) && defined(__APPLE__)
  int has_i8mm = 0;
  size_t size = sizeof has_i8mm;
  sysctlbyname("hw.optional.arm.FEAT_I8MM", &has_i8mm, &size, nullptr, 0);
  return has_i8mm != 0 ? ArmProducts::kMatrix : ArmProducts::kDot;
#elif defined(__aarch64__)
  // Linux's HWCAP_ASIMDDP and HWCAP2_I8MM, which old C libraries do not name.
  if ((getauxval(AT_HWCAP) >> 20 & 1) == 0) return ArmProducts::kPlain;
  return (getauxval(AT_HWCAP2) >> 13 & 1) != 0 ? ArmProducts::kMatrix : ArmProducts::kDot;
#else
  return ArmProducts::kPlain;
#endif
}

}  // namespace

ArmProducts arm_products() {
  static const ArmProducts products = detect();
  return products;
}

}  // namespace baton::kernels
