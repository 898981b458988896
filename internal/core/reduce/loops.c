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

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

bool warprail_reduce_has_avx2(void) {
  unsigned eax, ebx, ecx, edx;
  return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) &&
         (ecx & bit_F16C);
}

__attribute__((target("avx2,f16c"))) static void avx2_loops(char* dst, const char* a, const char* b,
                                                            size_t bytes, int type, int op) {
  size_t done = 0;
  if (type == kF16 && op <= kProduct) {
    const __m256 nan = _mm256_castsi256_ps(_mm256_set1_epi32(INT32_MAX));
    for (; done + sizeof(__m128i) <= bytes; done += sizeof(__m128i)) {
      __m256 x = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u*)(a + done)));
      __m256 y = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u*)(b + done)));
      __m256 r = op == kSum ? _mm256_add_ps(x, y) : _mm256_mul_ps(x, y);
      r = _mm256_blendv_ps(r, nan, _mm256_cmp_ps(r, r, _CMP_UNORD_Q));
      _mm_storeu_si128((__m128i_u*)(dst + done), _mm256_cvtps_ph(r, _MM_FROUND_TO_NEAREST_INT));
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
