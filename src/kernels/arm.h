#pragma once

namespace baton::kernels {

/// How an Arm CPU multiplies bytes. Each can do all that those before it can. Highway has no target
/// for the last two, so the kernels choose among them by themselves.
enum class ArmProducts {
  kPlain,
  /// SDOT, as in a Raspberry Pi 5 and Apple's M1.
  kDot,
  /// SMMLA, of the extension i8mm, as in Apple's M2 and later.
  kMatrix,
};

/// `kPlain` on any other architecture.
ArmProducts arm_products();

}  // namespace baton::kernels
