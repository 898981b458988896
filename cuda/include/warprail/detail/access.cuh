// Loads, stores and atomics of one aligned word, at an address held as a number.
#ifndef WARPRAIL_DETAIL_ACCESS_CUH
#define WARPRAIL_DETAIL_ACCESS_CUH

#include <warprail/detail/machine.cuh>

namespace warprail {
namespace detail {

/// The two sides of a copy. kHeapSide is a heap or a response cell, which others use meanwhile: its
/// accesses are at system scope, and so bypass the L1 cache. kCallerSide is the caller's own
/// memory, in any address space.
enum Side { kCallerSide, kHeapSide };

/// Up to 16 bytes.
struct Bits {
  u64 low, high;
};

/// Whether one access can move that many bytes.
template <u64 kBytes>
constexpr bool kIsWord = kBytes <= 16 && (kBytes & (kBytes - 1)) == 0;

template <unsigned kBytes>
struct Unsigned;
template <>
struct Unsigned<1> {
  using Type = unsigned char;
};
template <>
struct Unsigned<2> {
  using Type = unsigned short;
};
template <>
struct Unsigned<4> {
  using Type = unsigned;
};
template <>
struct Unsigned<8> {
  using Type = u64;
};

template <class T>
WARPRAIL_INLINE u64 bits_of(const T& value) {
  u64 bits = 0;
  memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <class T>
WARPRAIL_INLINE T value_of(u64 bits) {
  T value;
  memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

#ifdef __CUDACC__

#define WARPRAIL_READ(HOW)                                                   \
  if constexpr (kBytes == 1)                                                 \
    asm volatile(HOW ".u8 %0, [%1];" : "=l"(got.low) : "l"(at) : "memory");  \
  if constexpr (kBytes == 2)                                                 \
    asm volatile(HOW ".u16 %0, [%1];" : "=l"(got.low) : "l"(at) : "memory"); \
  if constexpr (kBytes == 4)                                                 \
    asm volatile(HOW ".u32 %0, [%1];" : "=l"(got.low) : "l"(at) : "memory"); \
  if constexpr (kBytes == 8)                                                 \
    asm volatile(HOW ".u64 %0, [%1];" : "=l"(got.low) : "l"(at) : "memory"); \
  if constexpr (kBytes == 16)                                                \
    asm volatile(HOW ".v2.u64 {%0, %1}, [%2];"                               \
                 : "=l"(got.low), "=l"(got.high)                             \
                 : "l"(at)                                                   \
                 : "memory");

#define WARPRAIL_WRITE(HOW)                                                   \
  if constexpr (kBytes == 1)                                                  \
    asm volatile(HOW ".u8 [%0], %1;" : : "l"(at), "l"(bits.low) : "memory");  \
  if constexpr (kBytes == 2)                                                  \
    asm volatile(HOW ".u16 [%0], %1;" : : "l"(at), "l"(bits.low) : "memory"); \
  if constexpr (kBytes == 4)                                                  \
    asm volatile(HOW ".u32 [%0], %1;" : : "l"(at), "l"(bits.low) : "memory"); \
  if constexpr (kBytes == 8)                                                  \
    asm volatile(HOW ".u64 [%0], %1;" : : "l"(at), "l"(bits.low) : "memory"); \
  if constexpr (kBytes == 16)                                                 \
    asm volatile(HOW ".v2.u64 [%0], {%1, %2};"                                \
                 :                                                            \
                 : "l"(at), "l"(bits.low), "l"(bits.high)                     \
                 : "memory");

template <Side kSide, unsigned kBytes>
WARPRAIL_INLINE Bits read(u64 at) {
  Bits got{};
  if constexpr (kSide == kHeapSide) {
    WARPRAIL_READ("ld.relaxed.sys.global")
  } else {
    WARPRAIL_READ("ld")
  }
  return got;
}

template <Side kSide, unsigned kBytes>
WARPRAIL_INLINE void write(u64 at, Bits bits) {
  if constexpr (kSide == kHeapSide) {
    WARPRAIL_WRITE("st.relaxed.sys.global")
  } else {
    WARPRAIL_WRITE("st")
  }
}

template <unsigned kBytes>
WARPRAIL_INLINE u64 read_acquire(u64 at) {
  Bits got{};
  WARPRAIL_READ("ld.acquire.sys.global")
  return got.low;
}

#undef WARPRAIL_READ
#undef WARPRAIL_WRITE

/// Changes a word of device memory atomically against every GPU, and gives its old value.
template <unsigned kKind, class Word>
WARPRAIL_INLINE Word modify(Word* word, Word operand, [[maybe_unused]] Word comparand) {
  __builtin_assume(__isGlobal(word));
  if constexpr (kKind == WARPRAIL_ATOMIC_SWAP) {
    return atomicExch_system(word, operand);
  } else if constexpr (kKind == WARPRAIL_ATOMIC_COMPARE_SWAP) {
    return atomicCAS_system(word, comparand, operand);
  } else if constexpr (kKind == WARPRAIL_ATOMIC_ADD) {
    return atomicAdd_system(word, operand);
  } else if constexpr (kKind == WARPRAIL_ATOMIC_AND) {
    return atomicAnd_system(word, operand);
  } else if constexpr (kKind == WARPRAIL_ATOMIC_OR) {
    return atomicOr_system(word, operand);
  } else {
    return atomicXor_system(word, operand);
  }
}

#else

template <Side kSide, unsigned kBytes>
Bits read(u64 at) {
  if constexpr (kBytes == 16) {
    return {read<kSide, 8>(at).low, read<kSide, 8>(at + 8).low};
  } else {
    using Word = typename Unsigned<kBytes>::Type;
    return {__atomic_load_n(reinterpret_cast<const Word*>(at), __ATOMIC_ACQUIRE), 0};
  }
}

template <Side kSide, unsigned kBytes>
void write(u64 at, Bits bits) {
  if constexpr (kBytes == 16) {
    write<kSide, 8>(at, {bits.low, 0});
    write<kSide, 8>(at + 8, {bits.high, 0});
  } else {
    using Word = typename Unsigned<kBytes>::Type;
    __atomic_store_n(reinterpret_cast<Word*>(at), static_cast<Word>(bits.low), __ATOMIC_RELEASE);
  }
}

template <unsigned kBytes>
u64 read_acquire(u64 at) {
  return read<kHeapSide, kBytes>(at).low;
}

template <unsigned kKind, class Word>
Word modify(Word* word, Word operand, Word comparand) {
  constexpr int kOrder = __ATOMIC_SEQ_CST;
  if (kKind == WARPRAIL_ATOMIC_SWAP) return __atomic_exchange_n(word, operand, kOrder);
  if (kKind == WARPRAIL_ATOMIC_ADD) return __atomic_fetch_add(word, operand, kOrder);
  if (kKind == WARPRAIL_ATOMIC_AND) return __atomic_fetch_and(word, operand, kOrder);
  if (kKind == WARPRAIL_ATOMIC_OR) return __atomic_fetch_or(word, operand, kOrder);
  if (kKind == WARPRAIL_ATOMIC_XOR) return __atomic_fetch_xor(word, operand, kOrder);
  __atomic_compare_exchange_n(word, &comparand, operand, false, kOrder, kOrder);
  return comparand;
}

#endif

/// The widest aligned word at `at` within n bytes, where n is from 1 to 8.
WARPRAIL_INLINE unsigned widest(u64 at, unsigned n) {
  const unsigned limits = static_cast<unsigned>(at) | (n >= 8 ? 8 : n >= 4 ? 4 : n >= 2 ? 2 : 1);
  return limits & (0 - limits);
}

/// Reads up to 8 bytes at any alignment. No aligned word among them tears.
template <Side kSide>
WARPRAIL_INLINE u64 read_unaligned(u64 at, unsigned n) {
  u64 bits = 0;
  WARPRAIL_ROLLED
  for (unsigned done = 0, width; done < n; done += width, at += width) {
    width = widest(at, n - done);
    const Bits got = width == 8   ? read<kSide, 8>(at)
                     : width == 4 ? read<kSide, 4>(at)
                     : width == 2 ? read<kSide, 2>(at)
                                  : read<kSide, 1>(at);
    bits |= got.low << 8 * done;
  }
  return bits;
}

/// Writes up to 8 bytes at any alignment. No aligned word among them tears.
template <Side kSide>
WARPRAIL_INLINE void write_unaligned(u64 at, u64 bits, unsigned n) {
  WARPRAIL_ROLLED
  for (unsigned done = 0, width; done < n; done += width, at += width) {
    width = widest(at, n - done);
    const Bits next{bits >> 8 * done, 0};
    if (width == 8) write<kSide, 8>(at, next);
    if (width == 4) write<kSide, 4>(at, next);
    if (width == 2) write<kSide, 2>(at, next);
    if (width == 1) write<kSide, 1>(at, next);
  }
}

}  // namespace detail
}  // namespace warprail

#endif
