// Range checks, and the two ways in which a put travels: as values inside ring commands, which
// suits any source, or as a reference to a source in the heaps.
#ifndef WARPRAIL_DETAIL_PUT_CUH
#define WARPRAIL_DETAIL_PUT_CUH

#include <warprail/detail/scope.cuh>
#include <warprail/proxy.cuh>

namespace warprail {
namespace detail {

constexpr Address kNowhere = ~0ull;

template <class T>
struct Same {
  using Type = T;
};

/// count * size, or a length that no heap holds.
WARPRAIL_INLINE u64 bytes_of(u64 count, u64 size) {
  return count > ~0ull / size ? ~0ull : count * size;
}

/// The address of a range that lies within one heap, or kNowhere.
WARPRAIL_INLINE Address locate(const Context& ctx, const void* pointer, u64 bytes) {
  const u64 host = reinterpret_cast<u64>(pointer) - ctx.host_heap.base;
  if (host < ctx.host_heap.size && bytes <= ctx.host_heap.size - host) return host;
  const u64 device = reinterpret_cast<u64>(pointer) - ctx.device_heap.base;
  if (device < ctx.device_heap.size && bytes <= ctx.device_heap.size - device) {
    return device | kDeviceBit;
  }
  return kNowhere;
}

WARPRAIL_INLINE Address locate_word(const Context& ctx, const void* pointer) {
  return reinterpret_cast<u64>(pointer) % 8 == 0 ? locate(ctx, pointer, 8) : kNowhere;
}

WARPRAIL_INLINE bool is_pe(const Context& ctx, int pe) {
  return static_cast<unsigned>(pe) < static_cast<unsigned>(ctx.n_pes);
}

WARPRAIL_INLINE Status refuse(const Context& ctx, int activity, int pe, const void* pointer,
                              u64 bytes) {
  return fail(ctx.ring.host, ctx.ring.device, WARPRAIL_OUT_OF_RANGE, activity, pe,
              reinterpret_cast<u64>(pointer), bytes);
}

/// The optional signal that follows a put.
struct Signal {
  bool wanted = false;
  const void* word = nullptr;
  u64 value = 0;
  bool add = false;
};

/// A put that has passed its checks.
struct Put {
  int pe;
  Address to, from, word;  // from is kNowhere for a source outside the heaps
  const unsigned char* source;
  u64 bytes;
  Signal signal;

  /// How many aligned 8-byte words the destination touches. Each travels whole, in one command.
  WARPRAIL_INLINE u64 cells() const { return bytes == 0 ? 0 : (to % 8 + bytes + 7) / 8; }

  WARPRAIL_INLINE Command cell(u64 i) const {
    const u64 begin = i == 0 ? 0 : 8 * i - to % 8;
    const unsigned n = static_cast<unsigned>(least(8 * i + 8 - to % 8, bytes) - begin);
    const unsigned char* at = source + begin;
    u64 value = 0;
    if (n == 8 && reinterpret_cast<u64>(at) % 8 == 0) {
      memcpy(&value, __builtin_assume_aligned(at, 8), 8);
    } else {
      WARPRAIL_ROLLED
      for (unsigned k = 0; k < n; ++k) value |= static_cast<u64>(at[k]) << 8 * k;
    }
    return command(n, pe, to + begin, value);
  }

  WARPRAIL_INLINE Command flag(bool by_reference) const {
    unsigned after = WARPRAIL_AFTER_VALUES;
    if (bytes != 0 && (to & kDeviceBit)) {
      after = WARPRAIL_AFTER_TO_DEVICE;
    } else if (by_reference) {
      after = from & kDeviceBit ? WARPRAIL_AFTER_DEVICE_TO_HOST : WARPRAIL_AFTER_HOST_TO_HOST;
    }
    return signal_command(pe, word, signal.value, signal.add, bytes == 0 ? 0 : after);
  }
};

WARPRAIL_INLINE Status check(const Context& ctx, void* dest, const void* source, u64 bytes, int pe,
                             Signal signal, Put& put) {
  put = {pe, 0, kNowhere, 0, static_cast<const unsigned char*>(source), bytes, signal};
  if (bytes != 0) {
    put.to = locate(ctx, dest, bytes);
    put.from = locate(ctx, source, bytes);
  }
  if (!is_pe(ctx, pe) || put.to == kNowhere) return refuse(ctx, WARPRAIL_IN_PUT, pe, dest, bytes);
  const bool overruns = put.from == kNowhere && locate(ctx, source, 1) != kNowhere;
  if (bytes != 0 && (overruns || source == nullptr)) {
    return refuse(ctx, WARPRAIL_IN_SOURCE, pe, source, bytes);
  }
  if (signal.wanted && (put.word = locate_word(ctx, signal.word)) == kNowhere) {
    return refuse(ctx, WARPRAIL_IN_SIGNAL, pe, signal.word, 8);
  }
  return WARPRAIL_OK;
}

WARPRAIL_INLINE Status send_reference(const Ring& ring, const Put& put, bool blocking) {
  const Command head = put_command(put.pe, put.to, put.bytes, blocking);
  const Command source = source_command(put.from);
  release_writes();
  Ticket last = 0;
  const Status status = put.signal.wanted ? push(ring, {head, source, put.flag(true)}, &last)
                                          : push(ring, {head, source}, &last);
  if (status != WARPRAIL_OK || !blocking) return status;
  return wait_released(ring, last - put.signal.wanted);
}

/// A signal follows the caller's earlier reads, so that the peer may answer it with a put.
WARPRAIL_INLINE Status send_values(const Ring& ring, const Put& put) {
  const u64 cells = put.cells(), slots = cells + put.signal.wanted;
  if (put.signal.wanted && cells == 1) {
    const Command both[] = {put.cell(0), put.flag(false)};  // read before the fence empties L1
    fence_device();
    return push(ring, both);
  }
  if (put.signal.wanted) fence_device();
  Status status = WARPRAIL_OK;
  WARPRAIL_ROLLED
  for (u64 done = 0; done < slots && status == WARPRAIL_OK; done += WARPRAIL_MAX_PUSH) {
    const auto make = [&](unsigned i) {
      return done + i < cells ? put.cell(done + i) : put.flag(false);
    };
    const unsigned n = static_cast<unsigned>(least(slots - done, WARPRAIL_MAX_PUSH));
    status = push_each<0>(ring, n, make, nullptr);
  }
  return status;
}

WARPRAIL_INLINE Status transfer(Thread, const Context& ctx, void* dest, const void* source,
                                u64 bytes, int pe, bool blocking, Signal signal = {}) {
  Put put;
  const Status status = check(ctx, dest, source, bytes, pe, signal, put);
  if (status != WARPRAIL_OK) return status;
  if (put.from != kNowhere && bytes > Thread::kInline) {
    return send_reference(ctx.ring, put, blocking);
  }
  return send_values(ctx.ring, put);
}

template <class Scope>
WARPRAIL_INLINE Status transfer(Scope, const Context& ctx, void* dest, const void* source,
                                u64 bytes, int pe, bool blocking, Signal signal = {}) {
  Put put;
  // Also the barrier after which any member may read what another wrote to the source.
  Status status = agree<Scope>(check(ctx, dest, source, bytes, pe, signal, put));
  if (status != WARPRAIL_OK) return status;
  if (put.from != kNowhere && bytes > Scope::kInline) {
    if (Scope::rank() == 0) status = send_reference(ctx.ring, put, blocking);
    return agree<Scope>(status);
  }
  WARPRAIL_ROLLED
  for (u64 i = Scope::rank(); i < put.cells() && status == WARPRAIL_OK; i += Scope::size()) {
    status = push(ctx.ring, put.cell(i));
  }
  status = agree<Scope>(status);
  if (status != WARPRAIL_OK || !signal.wanted) return status;
  if (Scope::rank() == 0) {
    fence_device();
    status = push(ctx.ring, put.flag(false));
  }
  return agree<Scope>(status);
}

}  // namespace detail
}  // namespace warprail

#endif
