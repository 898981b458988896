// The four ways in which a put travels: by stores to a mapped PE, as values inside ring commands,
// through the ring's staging area, or as a reference to a source that the proxy can read. All but
// the last suit any source.
//
// A signal is also ordered after the caller's earlier reads, so a peer that sees it may overwrite
// what the caller has read.
#ifndef WARPRAIL_DETAIL_PUT_CUH
#define WARPRAIL_DETAIL_PUT_CUH

#include <warprail/detail/check.cuh>
#include <warprail/detail/copy.cuh>
#include <warprail/detail/group_push.cuh>

namespace warprail {
namespace detail {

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
  Address to, word;
  LocalRef from;  // not found for a source that the proxy cannot read
  const unsigned char* source;
  u64 bytes;
  Signal signal;

  /// How many aligned 8-byte words the destination touches. Each takes one command, so none tears.
  WARPRAIL_INLINE u64 word_count() const { return bytes == 0 ? 0 : (to % 8 + bytes + 7) / 8; }

  /// The command that stores the put's part of the i-th of those words.
  WARPRAIL_INLINE Command store_for(u64 i) const {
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

  /// The command of the put's signal, which waits for puts of the same kind as this one.
  WARPRAIL_INLINE Command signal_for(bool by_reference) const {
    unsigned after = WARPRAIL_AFTER_VALUES;
    if (from.buffer != 0) {
      after = WARPRAIL_AFTER_ALL;
    } else if (bytes != 0 && (to & kDeviceBit)) {
      after = WARPRAIL_AFTER_TO_DEVICE;
    } else if (by_reference) {
      after =
          from.address & kDeviceBit ? WARPRAIL_AFTER_DEVICE_TO_HOST : WARPRAIL_AFTER_HOST_TO_HOST;
    }
    return signal_command(pe, word, signal.value, signal.add, bytes == 0 ? 0 : after);
  }
};

/// Checks the arguments of a put, and fills in `put`.
WARPRAIL_INLINE Status check(const Context& ctx, void* dest, const void* source, u64 bytes, int pe,
                             Signal signal, Put& put) {
  put = {pe, 0, 0, {}, static_cast<const unsigned char*>(source), bytes, signal};
  if (bytes != 0) {
    put.to = locate(ctx, dest, bytes);
    put.from.address = Place(ctx, source).address();
  }
  if (WARPRAIL_RARELY(!is_pe(ctx, pe) || put.to == kNowhere))
    return refuse(ctx, WARPRAIL_IN_PUT, pe, dest, bytes);
  if (WARPRAIL_RARELY(is_unusable(ctx, source, bytes)))
    return refuse(ctx, WARPRAIL_IN_SOURCE, pe, source, bytes);
  if (WARPRAIL_RARELY(signal.wanted && (put.word = locate_word(ctx, signal.word)) == kNowhere)) {
    return refuse(ctx, WARPRAIL_IN_SIGNAL, pe, signal.word, 8);
  }
  return WARPRAIL_OK;
}

/// Has the proxy read the put's source. A blocking put waits until it has.
WARPRAIL_INLINE Status send_reference(const Ring& ring, const Put& put, bool blocking) {
  const Command head = put_command(put.pe, put.to, put.bytes, blocking);
  const Command source = command(WARPRAIL_OP_SOURCE, 0, put.from.address, put.from.buffer);
  release_writes();
  Ticket last = 0;
  const Status status = put.signal.wanted
                            ? enqueue(ring, {head, source, put.signal_for(true)}, &last)
                            : enqueue(ring, {head, source}, &last);
  if (status != WARPRAIL_OK || !blocking) return status;
  return wait_released(ring, last - put.signal.wanted);
}

/// The longest puts that one push of a scope carries, beside a signal: as values, and staged.
/// Values need no system fence, but cross the bus at twice their size.
template <class Scope>
constexpr u64 kMaxValues = kIsThread<Scope> ? 8 * (WARPRAIL_MAX_PUSH - 2) : 512;
template <class Scope>
constexpr u64 kMaxStaged = kIsThread<Scope> ? WARPRAIL_STAGING_LINE*(WARPRAIL_MAX_PUSH - 2)
                                            : WARPRAIL_MAX_STAGED;

/// Sends the put's bytes inside ring commands, and then its signal.
template <class Scope>
WARPRAIL_INLINE Status send_values(const Ring& ring, const Put& put) {
  const unsigned words = static_cast<unsigned>(put.word_count());
  if (kIsThread<Scope> && put.signal.wanted && words == 1) {
    const Command both[] = {put.store_for(0),
                            put.signal_for(false)};  // read before the fence empties L1
    fence_device();
    return enqueue(ring, both);
  }
  if (words == 0 && !put.signal.wanted) return WARPRAIL_OK;
  const auto make = [&](unsigned i) {
    if (i < words) return put.store_for(i);
    fence_device();
    return put.signal_for(false);
  };
  return push_together(
      Scope{}, ring, words + put.signal.wanted, [](Ticket, Share) {}, make);
}

/// Copies the put's bytes to the staging area, a part for each push, and then sends its signal.
template <class Scope, unsigned kDepth>
WARPRAIL_INLINE Status send_staged(const Ring& ring, const Put& put) {
  Status status = WARPRAIL_OK;
  WARPRAIL_ROLLED
  for (u64 done = 0; done < put.bytes && status == WARPRAIL_OK;) {
    const u64 from = to_u64(put.source) + done, to = put.to + done, left = put.bytes - done;
    // A part ends on a word of the destination, so that none tears.
    const unsigned bytes =
        static_cast<unsigned>(left <= kMaxStaged<Scope> ? left : kMaxStaged<Scope> - to % 8);
    const unsigned skew = from % 16;
    const unsigned lines = (skew + bytes + WARPRAIL_STAGING_LINE - 1) / WARPRAIL_STAGING_LINE;
    const auto stage = [&](Ticket first, Share share) {
      const u64 line = first & ((1ull << ring.log2_slots) - 1);
      const u64 at = load_constant(&directory(ring)->staging) + line * WARPRAIL_STAGING_LINE + skew;
      copy<kCallerSide, kDepth, true>(at, from, bytes, share);
    };
    const auto make = [&](unsigned i) {
      if (i != 0) return i < lines ? Command{} : put.signal_for(false);
      release_writes();
      return command(WARPRAIL_OP_STAGED, put.pe, to, bytes << 4 | skew);
    };
    status =
        push_together(Scope{}, ring, lines + (put.signal.wanted && bytes == left), stage, make);
    done += bytes;
  }
  return status;
}

/// Hands the proxy the signal of a put to a mapped PE, whose data has been stored. With `quiet` a
/// quiet follows it, for which no one waits.
WARPRAIL_INLINE Status signal_by_proxy(const Ring& ring, const Put& put, bool quiet) {
  const auto make = [&](unsigned i) {
    return i == 0 ? signal_command(put.pe, put.word, put.signal.value, put.signal.add, 0)
                  : quiet_command();
  };
  release_writes();
  Ticket last = 0;
  const Status status = push_each<0>(ring, 1 + quiet, make, &last);
  if (status != WARPRAIL_OK) return status;
  note_update(ring, put.pe, put.word, last);
  count_proxied_op(ring);
  return status;
}

/// Whether a mapped put and its signal stay within this GPU, so that its own fence orders them.
WARPRAIL_INLINE bool within_this_gpu(const Peer& peer, const Put& put) {
  return peer.on_this_gpu(put.bytes == 0 ? put.word : put.word & put.to);
}

/// Applies the signal of a put to a mapped PE, whose data has been stored.
///
/// One that sets a word of the device heap is a store in any job. But if a proxy may still hold an
/// earlier update of the word, the signal goes the same way, with a quiet whose end lets later ones
/// be stores again. The host heap's signals go to this PE's proxy, which wakes the host's waits.
WARPRAIL_INLINE Status signal_mapped(const Ring& ring, const Peer& peer, const Put& put) {
  const Signal& signal = put.signal;
  if (WARPRAIL_RARELY(!peer.applies(put.word))) {
    const bool storable = !signal.add && (put.word & kDeviceBit) != 0;
    if (!storable || update_under_way(ring, put.pe, put.word)) {
      return signal_by_proxy(ring, put, storable);
    }
  }
  const u64 halt = load(&ring.device->halted);  // travels while the fence does
  if (within_this_gpu(peer, put)) {
    fence_device();
  } else {
    fence();
  }
  // The clock's top bit is 0. Depending on it keeps the wait for that load behind the fence.
  const Status status = status_of(halt ^ cycles() >> 63);
  if (WARPRAIL_RARELY(status != WARPRAIL_OK)) return status;
  const u64 at = peer.at(put.word);
  if (signal.add) {
    modify<WARPRAIL_ATOMIC_ADD, u64>(reinterpret_cast<u64*>(at), signal.value, 0);
  } else {
    write<kHeapSide, 8>(at, {signal.value, 0});
  }
  return WARPRAIL_OK;
}

/// A put of one aligned word of 4 or 8 bytes, which is read while the peer is looked up.
struct SingleWord {
  bool applies;  // the put is of that kind
  Status halted;
  Bits bits;
};

WARPRAIL_INLINE SingleWord read_single_word(const Ring& ring, const Put& put) {
  // A word with a signal is stored at once, and a halt withholds only the signal. Waiting to learn
  // of a halt first would add a tenth to their round trip.
  const auto halt = [&] { return put.signal.wanted ? Status{WARPRAIL_OK} : halted(ring); };
  const u64 from = to_u64(put.source);
  if (put.bytes == 8 && (put.to | from) % 8 == 0) return {true, halt(), read<kCallerSide, 8>(from)};
  if (put.bytes == 4 && (put.to | from) % 4 == 0) return {true, halt(), read<kCallerSide, 4>(from)};
  return {};
}

template <class Scope>
WARPRAIL_INLINE Status put_mapped(const Ring& ring, const Peer& peer, const Put& put,
                                  SingleWord single) {
  const u64 to = peer.at(put.to);
  Status status = WARPRAIL_OK;
  if (WARPRAIL_MOSTLY(single.applies)) {
    if (WARPRAIL_RARELY(single.halted != WARPRAIL_OK)) return single.halted;
    if (put.bytes == 8) write<kHeapSide, 8>(to, single.bits);
    if (put.bytes == 4) write<kHeapSide, 4>(to, single.bits);
  } else if (put.bytes != 0) {
    status = copy<kCallerSide, Scope::kDepth>(to, to_u64(put.source), put.bytes, share_of<Scope>(),
                                              HaltGate{ring});
  }
  // Also the barrier that orders every thread's stores before the signal.
  status = group_status<Scope>(status);
  if (!put.signal.wanted || WARPRAIL_RARELY(status != WARPRAIL_OK)) return status;
  return group_status<Scope>(Scope::rank() == 0 ? signal_mapped(ring, peer, put)
                                                : Status{WARPRAIL_OK});
}

/// How a put that the proxy could read from its source travels instead.
enum Staging { kNotStaged, kStaged, kStagedUnderLock };

/// Without GPUDirect, staging a put from the device heap saves the proxy a copy by the driver. But
/// many long puts share one such copy, which is cheaper for the proxy's CPU, so of those only one
/// at a time is staged. One thread calls this.
template <class Scope>
WARPRAIL_INLINE Staging choose_staging(const Ring& ring, const Put& put) {
  constexpr u64 kLong = 4096;
  warprail_directory* all = directory(ring);
  const bool from_device_heap = put.from.found() && (put.from.address & kDeviceBit) != 0;
  if (!from_device_heap || put.bytes > kMaxStaged<Scope> || load_constant(&all->gpudirect) != 0) {
    return kNotStaged;
  }
  if (kMaxStaged<Scope> <= kLong || put.bytes <= kLong) return kStaged;
  return compare_and_swap(&all->staging_lock, 0, 1) ? kStagedUnderLock : kNotStaged;
}

/// Sends a put to a PE that is not mapped: by reference if it is long and the proxy can read it.
/// kDepth is that of a copy to the staging area.
template <class Scope, unsigned kDepth = Thread::kDepth>
WARPRAIL_INLINE Status put_remote(const Ring& ring, Put& put, bool blocking) {
  if (put.bytes <= kMaxValues<Scope>) return send_values<Scope>(ring, put);
  Staging staging = kNotStaged;
  if (put.bytes > Scope::kMaxCopied) {
    // Only one thread looks the source up, since buffers may be registered meanwhile.
    bool refers = false;
    if (Scope::rank() == 0) {
      staging = choose_staging<Scope>(ring, put);
      if (!put.from.found()) put.from = find_buffer(ring, put.source, put.bytes);
      refers = put.from.found() && staging == kNotStaged;
    }
    if (Scope::any(refers)) {
      return group_status<Scope>(refers ? send_reference(ring, put, blocking)
                                        : Status{WARPRAIL_OK});
    }
  }
  const Status status = send_staged<Scope, kDepth>(ring, put);
  if (staging == kStagedUnderLock) store(&directory(ring)->staging_lock, 0);
  return status;
}

/// Every contiguous put, with or without a signal, starts here.
template <class Scope>
WARPRAIL_INLINE Status transfer(const Context& ctx, void* dest, const void* source, u64 bytes,
                                int pe, bool blocking, Signal signal = {}) {
  const Peer peer(ctx.ring, pe);
  Put put;
  // Also the barrier after which any thread may read what another wrote to the source.
  Status status = group_status<Scope>(check(ctx, dest, source, bytes, pe, signal, put));
  if (status != WARPRAIL_OK) return status;
  const SingleWord single = kIsThread<Scope> ? read_single_word(ctx.ring, put) : SingleWord{};
  if (WARPRAIL_MOSTLY(peer.mapped())) return put_mapped<Scope>(ctx.ring, peer, put, single);
  return put_remote<Scope>(ctx.ring, put, blocking);
}

/// The usual case of a p, with one branch: stores an aligned word of the device heap on a PE whose
/// heap is mapped at `heap`, if `open`. Gives false, and stores nothing, in any other case.
template <class T>
WARPRAIL_INLINE bool try_store(const Context& ctx, bool open, u64 heap, T* dest, const T& value) {
  if constexpr (kIsWord<sizeof(T)> && sizeof(T) <= 8) {
    const u64 offset = to_u64(dest) - ctx.device_heap.base;
    const u64 extent = reach_and_extents(ctx.ring).value >> 32;
    if (WARPRAIL_MOSTLY(open & (offset >> WARPRAIL_EXTENT_SHIFT < extent) &
                        (offset % sizeof(T) == 0))) {
      write<kHeapSide, sizeof(T)>(heap + offset, {bits_of(value), 0});
      return true;
    }
  }
  return false;
}

template <class T>
WARPRAIL_INLINE Status put_value(const Context& ctx, T* dest, const T& value, int pe) {
  if constexpr (sizeof(T) > 8) {
    return transfer<Thread>(ctx, dest, &value, sizeof(T), pe, true);
  } else {
    const Peer peer(ctx.ring, pe);
    const Status status = halted(ctx.ring);
    const bool open = peer.mapped() & is_pe(ctx, pe) & (status == WARPRAIL_OK);
    if (WARPRAIL_MOSTLY(try_store(ctx, open, peer.at(kDeviceBit), dest, value))) return WARPRAIL_OK;
    const Address to = locate(ctx, dest, sizeof(T));
    if (WARPRAIL_RARELY(to == kNowhere || !is_pe(ctx, pe)))
      return refuse(ctx, WARPRAIL_IN_PUT, pe, dest, sizeof(T));
    const u64 bits = bits_of(value);
    if (WARPRAIL_RARELY(!peer.mapped()))
      return enqueue(ctx.ring, store_command<sizeof(T)>(pe, to, bits));
    if (WARPRAIL_RARELY(status != WARPRAIL_OK)) return status;
    if constexpr (kIsWord<sizeof(T)>) {
      if (WARPRAIL_MOSTLY(to % sizeof(T) == 0)) {
        write<kHeapSide, sizeof(T)>(peer.at(to), {bits, 0});
        return WARPRAIL_OK;
      }
    }
    write_unaligned<kHeapSide>(peer.at(to), bits, sizeof(T));
    return WARPRAIL_OK;
  }
}

}  // namespace detail
}  // namespace warprail

#endif
