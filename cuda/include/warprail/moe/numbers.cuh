// BF16 and FP8 (E4M3), rounded to the nearest and at a tie to the even. Include <warprail/moe.cuh>.
#ifndef WARPRAIL_MOE_NUMBERS_CUH
#define WARPRAIL_MOE_NUMBERS_CUH

#include <warprail/detail/element.cuh>

#ifndef __CUDACC__
#include <math.h>
#endif

namespace warprail {
namespace moe {
namespace detail {

constexpr float kMaxFP8 = 448;

template <class To, class From>
WARPRAIL_INLINE To recast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// The two BF16 values of a word.
WARPRAIL_INLINE float low_half(unsigned pair) { return recast<float>(pair << 16); }
WARPRAIL_INLINE float high_half(unsigned pair) { return recast<float>(pair & 0xffff0000); }

}  // namespace detail

WARPRAIL_INLINE float from_bf16(unsigned short bits) { return detail::low_half(bits); }

WARPRAIL_INLINE unsigned short to_bf16(float value) { return BFloat16::from(value).bits; }

WARPRAIL_INLINE float from_fp8(unsigned char bits) {
  if ((bits & 0x7f) == 0x7f) return detail::recast<float>(0x7fffffff);
  const float size = bits & 0x78 ? detail::recast<float>(((bits & 0x7f) << 20) + (120 << 23))
                                 : (bits & 7) * (1.0f / 512);
  return bits & 0x80 ? -size : size;
}

/// Saturates: a magnitude beyond 448 becomes 448.
WARPRAIL_INLINE unsigned char to_fp8(float value) {
  if (value != value) return 0x7f;
  const float size = fminf(fabsf(value), detail::kMaxFP8);
  const unsigned bits = detail::recast<unsigned>(size) - (120 << 23);
  const unsigned rounded = size < 1.0f / 64 ? static_cast<unsigned>(rintf(size * 512))
                                            : (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
  return rounded | (detail::recast<unsigned>(value) >> 24 & 0x80);
}

namespace detail {

WARPRAIL_INLINE unsigned bf16_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
#else
  return to_bf16(low) | static_cast<unsigned>(to_bf16(high)) << 16;
#endif
}

WARPRAIL_INLINE unsigned fp8_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
  return pair;
#else
  return to_fp8(low) | to_fp8(high) << 8;
#endif
}

}  // namespace detail
}  // namespace moe
}  // namespace warprail

#endif
