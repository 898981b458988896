// The loops have no branches and choose between values with integer masks, which lets a compiler
// vectorise them without relaxing any floating-point rule.
#include "loops.h"

#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

// dst is a source or apart from both, so no iteration depends on another.
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

// Stores result, an expression of the operands x and y, in every element of dst, and returns.
#define EACH(T, result)                                          \
  do {                                                           \
    typedef T element __attribute__((aligned(1), may_alias));    \
    INDEPENDENT for (size_t i = 0; i < bytes / sizeof(T); i++) { \
      T x = ((const element*)a)[i], y = ((const element*)b)[i];  \
      ((element*)dst)[i] = (T)(result);                          \
    }                                                            \
    return;                                                      \
  } while (0)

// Signed sums and products have the bits of unsigned ones, which wrap.
#define INTEGERS(T, Unsigned)                       \
  if (op == kSum) EACH(Unsigned, x + y);            \
  if (op == kProduct) EACH(Unsigned, (1u * x) * y); \
  if (op == kMin) EACH(T, x < y ? x : y);           \
  EACH(T, x < y ? y : x)

// Floats are held as signed integers. Two of them compare as those do, the other way round if both
// are negative, and that puts -0 below +0.
#define IS_NAN(v, nan, infinity) (((v) & (nan)) > (infinity))
#define LESS(x, y) (((x) < (y)) != (((x) & (y)) < 0))
#define FLOATS(T, nan, infinity, widen, narrow)                                                \
  if (op == kSum) EACH(T, narrow(widen(x) + widen(y)));                                        \
  if (op == kProduct) EACH(T, narrow(widen(x) * widen(y)));                                    \
  if (op == kMin)                                                                              \
    EACH(T, (IS_NAN(x, nan, infinity) | IS_NAN(y, nan, infinity)) ? nan : LESS(x, y) ? x : y); \
  EACH(T, (IS_NAN(x, nan, infinity) | IS_NAN(y, nan, infinity)) ? nan : LESS(x, y) ? y : x)

enum { kInfinity32 = 0x7f800000 };
static const int64_t kInfinity64 = 0x7ff0000000000000;

INLINE uint32_t choose(bool first, uint32_t x, uint32_t y) {
  uint32_t mask = -(uint32_t)first;
  return (x & mask) | (y & ~mask);
}

INLINE int32_t bits_of(float f) {
  int32_t bits;
  memcpy(&bits, &f, sizeof bits);
  return bits;
}

INLINE float from_f32(uint32_t bits) {
  float f;
  memcpy(&f, &bits, sizeof f);
  return f;
}

INLINE int32_t to_f32(float f) { return f != f ? INT32_MAX : bits_of(f); }

INLINE double from_f64(int64_t bits) {
  double f;
  memcpy(&f, &bits, sizeof f);
  return f;
}

INLINE int64_t to_f64(double f) {
  int64_t bits;
  memcpy(&bits, &f, sizeof bits);
  return f != f ? INT64_MAX : bits;
}

// The conversions of 16-bit floats follow half.go.
INLINE float from_bf16(uint16_t h) { return from_f32((uint32_t)h << 16); }

INLINE uint32_t to_bf16(float f) {
  uint32_t bits = bits_of(f);
  return choose(f != f, INT16_MAX, (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

INLINE float from_f16(uint16_t h) {
  int32_t rest = h & INT16_MAX;
  uint32_t bits =
      choose(rest >= 0x400, (rest << 13) + ((127 - 15) << 23), bits_of(rest * 0x1p-24f));
  return from_f32((uint32_t)(h >> 15) << 31 | bits | choose(rest >= 0x7c00, kInfinity32, 0));
}

INLINE uint32_t to_f16(float f) {
  int32_t rest = bits_of(f) & INT32_MAX;
  uint32_t h = (uint32_t)(rest - ((127 - 15) << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
  h = choose(rest >= (127 - 14) << 23, h, bits_of(from_f32(rest) + 0.5f) & INT16_MAX);
  h = choose(rest >= (127 + 16) << 23, 0x7c00, h);
  return choose(rest > kInfinity32, INT16_MAX, h | ((uint32_t)bits_of(f) >> 16 & 0x8000));
}

INLINE void loops(void* dst, const void* a, const void* b, size_t bytes, int type, int op) {
  if (op == kAnd) EACH(uint8_t, (x & y));
  if (op == kOr) EACH(uint8_t, x | y);
  if (op == kXor) EACH(uint8_t, x ^ y);
  switch (type) {
    case kI8:
      INTEGERS(int8_t, uint8_t);
    case kI16:
      INTEGERS(int16_t, uint16_t);
    case kI32:
      INTEGERS(int32_t, uint32_t);
    case kI64:
      INTEGERS(int64_t, uint64_t);
    case kU8:
      INTEGERS(uint8_t, uint8_t);
    case kU16:
      INTEGERS(uint16_t, uint16_t);
    case kU32:
      INTEGERS(uint32_t, uint32_t);
    case kU64:
      INTEGERS(uint64_t, uint64_t);
    case kF16:
      FLOATS(int16_t, INT16_MAX, 0x7c00, from_f16, to_f16);
    case kBF16:
      FLOATS(int16_t, INT16_MAX, 0x7f80, from_bf16, to_bf16);
    case kF32:
      FLOATS(int32_t, INT32_MAX, kInfinity32, from_f32, to_f32);
    case kF64:
      FLOATS(int64_t, INT64_MAX, kInfinity64, from_f64, to_f64);
  }
}

typedef float any_float __attribute__((aligned(1), may_alias));
typedef uint16_t any_half __attribute__((aligned(1), may_alias));

INLINE float from_half(uint16_t h, int type) { return type == kF16 ? from_f16(h) : from_bf16(h); }

INLINE void convert_type(any_float* wide, any_half* narrow, size_t count, int type, int step) {
  if (step == kWiden) {
    INDEPENDENT for (size_t i = 0; i < count; i++) wide[i] = from_half(narrow[i], type);
  } else if (step == kWidenAndAdd) {
    INDEPENDENT for (size_t i = 0; i < count; i++) wide[i] += from_half(narrow[i], type);
  } else if (step == kWidenAndMultiply) {
    INDEPENDENT for (size_t i = 0; i < count; i++) wide[i] *= from_half(narrow[i], type);
  } else {
    INDEPENDENT for (size_t i = 0; i < count; i++) {
      narrow[i] = type == kF16 ? to_f16(wide[i]) : to_bf16(wide[i]);
    }
  }
}

// Gives each type loops of its own, in which the type is a constant.
INLINE void convert(char* wide, char* narrow, size_t count, int type, int step) {
  if (type == kF16) {
    convert_type((any_float*)wide, (any_half*)narrow, count, kF16, step);
  } else {
    convert_type((any_float*)wide, (any_half*)narrow, count, kBF16, step);
  }
}

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

bool warprail_reduce_has_avx2(void) {
  unsigned eax, ebx, ecx, edx;
  return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
         (ecx & bit_F16C);
}

#define AVX2 __attribute__((target("avx2,f16c")))

AVX2 INLINE __m256 load_f16(const char* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u*)from));
}

AVX2 INLINE void store_f16(char* to, __m256 f) {
  const __m256 nan = _mm256_castsi256_ps(_mm256_set1_epi32(INT32_MAX));
  f = _mm256_blendv_ps(f, nan, _mm256_cmp_ps(f, f, _CMP_UNORD_Q));
  _mm_storeu_si128((__m128i_u*)to, _mm256_cvtps_ph(f, _MM_FROUND_TO_NEAREST_INT));
}

AVX2 static void avx2_convert(char* wide, char* narrow, size_t count, int type, int step) {
  enum { kLanes = sizeof(__m256) / sizeof(float) };
  for (; type == kF16 && count >= kLanes; count -= kLanes) {
    if (step == kRoundToNarrow) {
      store_f16(narrow, _mm256_loadu_ps((const float*)wide));
    } else {
      __m256 f = load_f16(narrow);
      if (step == kWidenAndAdd) f = _mm256_add_ps(_mm256_loadu_ps((const float*)wide), f);
      if (step == kWidenAndMultiply) f = _mm256_mul_ps(_mm256_loadu_ps((const float*)wide), f);
      _mm256_storeu_ps((float*)wide, f);
    }
    wide += sizeof(__m256);
    narrow += sizeof(__m128i);
  }
  convert(wide, narrow, count, type, step);
}

AVX2 static void avx2_loops(char* dst, const char* a, const char* b, size_t bytes, int type,
                            int op) {
  size_t done = 0;
  if (type == kF16 && op <= kProduct) {
    for (; done + sizeof(__m128i) <= bytes; done += sizeof(__m128i)) {
      __m256 x = load_f16(a + done), y = load_f16(b + done);
      store_f16(dst + done, op == kSum ? _mm256_add_ps(x, y) : _mm256_mul_ps(x, y));
    }
  }
  loops(dst + done, a + done, b + done, bytes - done, type, op);
}
#else
bool warprail_reduce_has_avx2(void) { return false; }
#endif

void warprail_reduce(char* dst, const char* a, const char* b, size_t bytes, int type, int op,
                     __attribute__((unused)) bool avx2) {
#ifdef __x86_64__
  if (avx2) {
    avx2_loops(dst, a, b, bytes, type, op);
    return;
  }
#endif
  loops(dst, a, b, bytes, type, op);
}

void warprail_convert(char* wide, char* narrow, size_t count, int type, int step,
                      __attribute__((unused)) bool avx2) {
#ifdef __x86_64__
  if (avx2) {
    avx2_convert(wide, narrow, count, type, step);
    return;
  }
#endif
  convert(wide, narrow, count, type, step);
}

// Replaces every element x of dst by quotient, an expression of x, and returns.
#define DIVIDE(T, quotient)                                   \
  do {                                                        \
    typedef T element __attribute__((aligned(1), may_alias)); \
    for (size_t i = 0; i < bytes / sizeof(T); i++) {          \
      T x = ((element*)dst)[i];                               \
      ((element*)dst)[i] = (T)(quotient);                     \
    }                                                         \
    return;                                                   \
  } while (0)

void warprail_divide(char* dst, size_t bytes, int type, int divisor) {
  switch (type) {
    case kI8:
      DIVIDE(int8_t, x / divisor);
    case kI16:
      DIVIDE(int16_t, x / divisor);
    case kI32:
      DIVIDE(int32_t, x / divisor);
    case kI64:
      DIVIDE(int64_t, x / divisor);
    case kU8:
      DIVIDE(uint8_t, x / divisor);
    case kU16:
      DIVIDE(uint16_t, x / divisor);
    case kU32:
      DIVIDE(uint32_t, x / (unsigned)divisor);
    case kU64:
      DIVIDE(uint64_t, x / (unsigned)divisor);
    case kF32:
      DIVIDE(int32_t, to_f32(from_f32(x) / (float)divisor));
    case kF64:
      DIVIDE(int64_t, to_f64(from_f64(x) / divisor));
  }
}
