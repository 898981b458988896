// The element types of collectives, and the arithmetic of reductions.
#ifndef WARPRAIL_DETAIL_ELEMENT_CUH
#define WARPRAIL_DETAIL_ELEMENT_CUH

#include <warprail/detail/access.cuh>

// CUDA's 16-bit types are handled by their bits, so their headers may come before, after or never.
struct __half;
struct __nv_bfloat16;

namespace warprail {

/// An IEEE 754 binary16 number.
struct Float16 {
  unsigned short bits;

  /// Rounds to the nearest, and a tie to even.
  static WARPRAIL_INLINE Float16 from(float value) {
#ifdef __CUDACC__
    Float16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
    return half;
#else
    const detail::u64 all = detail::bits_of(value), size = all & 0x7fffffff;
    detail::u64 half = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    if (size < 113 << 23) {  // subnormal: adding 0.5 leaves units of 2^-24
      half = detail::bits_of(detail::value_of<float>(size) + 0.5f) & 0x7ff;
    } else if (half > 0x7c00) {
      half = size > 0x7f800000 ? 0x7fff : 0x7c00;
    }
    return {static_cast<unsigned short>((all >> 16 & 0x8000) | half)};
#endif
  }

  WARPRAIL_INLINE explicit operator float() const {
#ifdef __CUDACC__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const detail::u64 size = bits & 0x7fff, bias = size >= 0x7c00 ? 224 : 112;
    const float value = size < 0x400 ? static_cast<float>(size) * 0x1p-24f
                                     : detail::value_of<float>((size << 13) + (bias << 23));
    return bits & 0x8000 ? -value : value;
#endif
  }
};

/// The top half of a float.
struct BFloat16 {
  unsigned short bits;

  /// Rounds to the nearest, and a tie to even.
  static WARPRAIL_INLINE BFloat16 from(float value) {
    const unsigned all = static_cast<unsigned>(detail::bits_of(value));
    if ((all & 0x7fffffff) > 0x7f800000) return {0x7fff};
    return {static_cast<unsigned short>((all + 0x7fff + (all >> 16 & 1)) >> 16)};
  }

  WARPRAIL_INLINE explicit operator float() const {
    return detail::value_of<float>(static_cast<unsigned>(bits) << 16);
  }
};

namespace detail {

/// A type that can only be moved. A number also has Wide, in which a reduction is carried out.
template <class T>
struct Element {
  static constexpr u64 kSize = sizeof(T), kClass = WARPRAIL_CLASS_BYTES;
};

template <>
struct Element<void> {
  static constexpr u64 kSize = 1, kClass = WARPRAIL_CLASS_BYTES;
};

template <class T, u64 kItsClass = (T(-1) < T(1) ? WARPRAIL_CLASS_SIGNED : WARPRAIL_CLASS_UNSIGNED)>
struct Number {
  static constexpr u64 kSize = sizeof(T), kClass = kItsClass;
  using Wide = T;
  static WARPRAIL_INLINE T widen(u64 bits) { return value_of<T>(bits); }
  static WARPRAIL_INLINE u64 narrow(T value) { return bits_of(value); }
};

template <class T, u64 kItsClass>
struct ShortFloat {
  static constexpr u64 kSize = 2, kClass = kItsClass;
  using Wide = float;
  static WARPRAIL_INLINE float widen(u64 bits) {
    return static_cast<float>(T{static_cast<unsigned short>(bits)});
  }
  static WARPRAIL_INLINE u64 narrow(float value) { return T::from(value).bits; }
};

#define WARPRAIL_ELEMENT(T, ...) \
  template <>                    \
  struct Element<T> : __VA_ARGS__ {};
WARPRAIL_ELEMENT(char, Number<char>)
WARPRAIL_ELEMENT(signed char, Number<signed char>)
WARPRAIL_ELEMENT(unsigned char, Number<unsigned char>)
WARPRAIL_ELEMENT(short, Number<short>)
WARPRAIL_ELEMENT(unsigned short, Number<unsigned short>)
WARPRAIL_ELEMENT(int, Number<int>)
WARPRAIL_ELEMENT(unsigned, Number<unsigned>)
WARPRAIL_ELEMENT(long, Number<long>)
WARPRAIL_ELEMENT(unsigned long, Number<unsigned long>)
WARPRAIL_ELEMENT(long long, Number<long long>)
WARPRAIL_ELEMENT(unsigned long long, Number<unsigned long long>)
WARPRAIL_ELEMENT(float, Number<float, WARPRAIL_CLASS_FLOAT>)
WARPRAIL_ELEMENT(double, Number<double, WARPRAIL_CLASS_FLOAT>)
WARPRAIL_ELEMENT(Float16, ShortFloat<Float16, WARPRAIL_CLASS_FLOAT>)
WARPRAIL_ELEMENT(BFloat16, ShortFloat<BFloat16, WARPRAIL_CLASS_BFLOAT>)
WARPRAIL_ELEMENT(::__half, ShortFloat<Float16, WARPRAIL_CLASS_FLOAT>)
WARPRAIL_ELEMENT(::__nv_bfloat16, ShortFloat<BFloat16, WARPRAIL_CLASS_BFLOAT>)
#undef WARPRAIL_ELEMENT

/// An element type's part of a call signature.
template <class T, class E = Element<T>>
constexpr u64 kTypeSignature =
    E::kClass == WARPRAIL_CLASS_BYTES
        ? 0
        : E::kClass << WARPRAIL_SIGNATURE_CLASS_SHIFT | (E::kSize == 8 ? 3 : E::kSize / 2)
                                                            << WARPRAIL_SIGNATURE_SIZE_SHIFT;

/// Integers wrap. A NaN wins a min or a max, and -0 is less than 0.
template <class E, unsigned kOp, class Wide>
WARPRAIL_INLINE Wide combine(Wide a, Wide b) {
  if constexpr (E::kClass >= WARPRAIL_CLASS_FLOAT) {
    if (kOp == WARPRAIL_REDUCE_SUM) return a + b;
    if (kOp == WARPRAIL_REDUCE_PROD) return a * b;
    const bool min = kOp == WARPRAIL_REDUCE_MIN;
    if (a == b) return value_of<Wide>(min ? bits_of(a) | bits_of(b) : bits_of(a) & bits_of(b));
    return a != a || (min ? a < b : a > b) ? a : b;
  } else {
    if (kOp == WARPRAIL_REDUCE_MIN) return a < b ? a : b;
    if (kOp == WARPRAIL_REDUCE_MAX) return a > b ? a : b;
    const u64 x = static_cast<u64>(a), y = static_cast<u64>(b);
    return static_cast<Wide>(kOp == WARPRAIL_REDUCE_SUM    ? x + y
                             : kOp == WARPRAIL_REDUCE_PROD ? x * y
                             : kOp == WARPRAIL_REDUCE_AND  ? x & y
                             : kOp == WARPRAIL_REDUCE_OR   ? x | y
                                                           : x ^ y);
  }
}

}  // namespace detail
}  // namespace warprail

#endif
