// The checks that every call makes of its arguments.
#ifndef WARPRAIL_DETAIL_CHECK_CUH
#define WARPRAIL_DETAIL_CHECK_CUH

#include <warprail/proxy.cuh>

namespace warprail {
namespace detail {

/// Keeps a parameter out of the deduction of T.
template <class T>
struct Same {
  using Type = T;
};

/// A pointer to a signal word, however the caller spells a 64-bit unsigned integer.
struct Word {
  WARPRAIL_INLINE Word(const volatile unsigned long long* word)
      : at(const_cast<const u64*>(word)) {}
  WARPRAIL_INLINE Word(const volatile unsigned long* word)
      : Word(reinterpret_cast<const volatile u64*>(word)) {}
  const u64* at;
};

WARPRAIL_INLINE u64 to_u64(const volatile void* pointer) { return reinterpret_cast<u64>(pointer); }

/// count * size, or a length that no heap holds.
WARPRAIL_INLINE u64 bytes_of(u64 count, u64 size) {
  return count > ~0ull / size ? ~0ull : count * size;
}

/// The address of a range that lies within one heap, or kNowhere.
WARPRAIL_INLINE Address locate(const Context& ctx, const volatile void* pointer, u64 bytes) {
  const u64 host = to_u64(pointer) - ctx.host_heap.base;
  if (host < ctx.host_heap.size && bytes <= ctx.host_heap.size - host) return host;
  const u64 device = to_u64(pointer) - ctx.device_heap.base;
  if (device < ctx.device_heap.size && bytes <= ctx.device_heap.size - device) {
    return device | kDeviceBit;
  }
  return kNowhere;
}

/// The address of a pointer that is known to lie in the device heap.
WARPRAIL_INLINE Address in_device_heap(const Context& ctx, const void* pointer) {
  return (to_u64(pointer) - ctx.device_heap.base) | kDeviceBit;
}

/// The address of an aligned word of a heap, or kNowhere.
WARPRAIL_INLINE Address locate_word(const Context& ctx, const volatile void* pointer,
                                    u64 size = 8) {
  return to_u64(pointer) % size == 0 ? locate(ctx, pointer, size) : kNowhere;
}

/// Whether a call may name this PE as its target. A stale kernel may name none, which sends all of
/// its puts, gets and atomics to refuse().
WARPRAIL_INLINE bool is_pe(const Context& ctx, int pe) {
  return static_cast<unsigned>(pe) < static_cast<unsigned>(ctx.n_pes) && !is_stale(ctx.ring);
}

/// Whether a range of the caller's own memory is null, or runs off the end of a heap.
WARPRAIL_INLINE bool is_unusable(const Context& ctx, const void* pointer, u64 bytes) {
  if (bytes == 0) return false;
  return pointer == nullptr ||
         (locate(ctx, pointer, bytes) == kNowhere && locate(ctx, pointer, 1) != kNowhere);
}

/// Fails a call whose arguments are bad, with WARPRAIL_OUT_OF_RANGE.
WARPRAIL_INLINE Status refuse(const Context& ctx, int activity, int pe,
                              const volatile void* pointer, u64 bytes) {
  return fail(ctx.ring, WARPRAIL_OUT_OF_RANGE, activity, pe, to_u64(pointer), bytes);
}

}  // namespace detail
}  // namespace warprail

#endif
