#include "kernels/halves.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/halves.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::kernels::HWY_NAMESPACE {
namespace {

void halve_row_here(std::span<const float> row, char* out) {
  FloatVec largest = hn::Zero(Floats());
  for (std::size_t at = 0; at < row.size(); at += kLanes)
    largest = hn::Max(largest, hn::Abs(load_floats<float>(&row[at], row.size() - at)));
  // The largest value goes below 2^15, where rounding cannot take it beyond F16.
  const int exponent = std::clamp(std::ilogb(hn::ReduceMax(Floats(), largest)), -100, 127) - 14;
  const float scale = std::ldexp(1.0F, exponent);
  std::memcpy(out, &scale, sizeof scale);
  const hn::Rebind<hwy::float16_t, Floats> halves;
  const hn::RebindToUnsigned<decltype(halves)> bits;
  for (std::size_t at = 0; at < row.size(); at += kLanes) {
    const FloatVec values = load_floats<float>(&row[at], row.size() - at);
    hn::StoreN(hn::BitCast(bits, hn::DemoteTo(halves, values * hn::Set(Floats(), 1 / scale))), bits,
               reinterpret_cast<std::uint16_t*>(out + halved_bytes(at)), row.size() - at);
  }
}

void add_halved_rows_here(std::span<const char* const> rows, std::span<float> sum) {
  for (std::size_t at = 0; at < sum.size(); at += kLanes) {
    FloatVec total = hn::Zero(Floats());
    for (const char* row : rows) {
      float scale = 0;
      std::memcpy(&scale, row, sizeof scale);
      total += hn::Set(Floats(), scale) *
               load_floats<hwy::float16_t>(row + halved_bytes(at), sum.size() - at);
    }
    hn::StoreN(total, Floats(), &sum[at], sum.size() - at);
  }
}

}  // namespace
}  // namespace baton::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton::kernels {

HWY_EXPORT(halve_row_here);
HWY_EXPORT(add_halved_rows_here);

void halve_row(std::span<const float> row, char* out) {
  HWY_DYNAMIC_DISPATCH(halve_row_here)(row, out);
}

void add_halved_rows(std::span<const char* const> rows, std::span<float> sum) {
  HWY_DYNAMIC_DISPATCH(add_halved_rows_here)(rows, sum);
}

}  // namespace baton::kernels
#endif
