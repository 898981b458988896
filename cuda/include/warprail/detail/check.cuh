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

/// Where a pointer lies among the addresses that the heaps may grow to fill. It is written without
/// branches, each of which would cost a lone thread as much as all the rest.
class Place {
 public:
  WARPRAIL_INLINE Place(const Context& ctx, const volatile void* pointer) {
    const u64 host = to_u64(pointer) - ctx.host_heap.base;
    const u64 device = to_u64(pointer) - ctx.device_heap.base;
    on_device_ = device < ctx.device_heap.size;
    in_heap_ = on_device_ | (host < ctx.host_heap.size);
    offset_ = on_device_ ? device : host;
  }

  WARPRAIL_INLINE bool in_heap() const { return in_heap_; }

  /// Its address, or kNowhere if it is in no heap.
  WARPRAIL_INLINE Address address() const { return address_if(in_heap_); }

  WARPRAIL_INLINE Address address_if(bool valid) const {
    return valid ? offset_ | (on_device_ ? kDeviceBit : 0) : kNowhere;
  }

  /// Whether it starts a range of that many bytes, which is not empty, within its heap's extent.
  /// The extents are first read as if they were constant, and so may be as old as the kernel. They
  /// never fall below allocated memory, so only a range that passes them needs the present ones.
  WARPRAIL_INLINE bool is_backed(const Ring& ring, u64 bytes) const {
    const unsigned last = static_cast<unsigned>((offset_ + bytes - 1) >> WARPRAIL_EXTENT_SHIFT);
    unsigned extent = extent_in(reach_and_extents(ring).value);
    if (WARPRAIL_RARELY(in_heap_ & (last >= extent))) {
      extent = extent_in(load(&directory(ring)->extents));
    }
    return in_heap_ & (bytes < kDeviceBit) & (last < extent);
  }

 private:
  WARPRAIL_INLINE unsigned extent_in(u64 extents) const {
    return static_cast<unsigned>(on_device_ ? extents >> 32 : extents);
  }

  u64 offset_;
  bool in_heap_, on_device_;
};

/// The address of a range, which is not empty, if it lies within one heap's extent; or kNowhere.
WARPRAIL_INLINE Address locate(const Context& ctx, const volatile void* pointer, u64 bytes) {
  const Place place(ctx, pointer);
  return place.address_if(place.is_backed(ctx.ring, bytes));
}

/// The address of a pointer that is known to lie in the device heap.
WARPRAIL_INLINE Address in_device_heap(const Context& ctx, const void* pointer) {
  return (to_u64(pointer) - ctx.device_heap.base) | kDeviceBit;
}

/// The address of an aligned word of a heap, or kNowhere. No extent ends within one.
WARPRAIL_INLINE Address locate_word(const Context& ctx, const volatile void* pointer,
                                    u64 size = 8) {
  const Place place(ctx, pointer);
  return place.address_if(place.is_backed(ctx.ring, 1) && to_u64(pointer) % size == 0);
}

/// Whether a call may name this PE as its target. A stale kernel may name none, which sends all of
/// its puts, gets and atomics to refuse().
WARPRAIL_INLINE bool is_pe(const Context& ctx, int pe) {
  return static_cast<unsigned>(pe) < static_cast<unsigned>(ctx.n_pes) && !is_stale(ctx.ring);
}

/// Whether a range of the caller's own memory is null, or runs past a heap's extent.
WARPRAIL_INLINE bool is_unusable(const Context& ctx, const void* pointer, u64 bytes) {
  if (bytes == 0) return false;
  const Place place(ctx, pointer);
  return pointer == nullptr || (place.in_heap() && !place.is_backed(ctx.ring, bytes));
}

/// Fails a call whose arguments are bad, with WARPRAIL_OUT_OF_RANGE.
WARPRAIL_INLINE Status refuse(const Context& ctx, int activity, int pe,
                              const volatile void* pointer, u64 bytes) {
  return fail(ctx.ring, WARPRAIL_OUT_OF_RANGE, activity, pe, to_u64(pointer), bytes);
}

}  // namespace detail
}  // namespace warprail

#endif
