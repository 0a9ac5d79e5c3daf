# How the target baton_kernels is compiled, here and in tests/arm.

# The kernels keep vectors in arrays, which rules out SVE and RVV. The other targets that are left
# out add nothing that the kernels use.
target_compile_definitions(baton_kernels PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_ALL_SVE|HWY_RVV|HWY_NEON|HWY_NEON_BF16|HWY_SSSE3|HWY_SSE4|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)")
# Only the multiply-adds that the source asks for, so that every tile shape rounds alike.
target_compile_options(baton_kernels PRIVATE -ffp-contract=off)
