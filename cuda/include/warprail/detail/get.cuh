// The three ways in which a get travels: by loads from a mapped PE, through response cells, which
// suits any destination, or as a reference to a destination that the proxy can write.
#ifndef WARPRAIL_DETAIL_GET_CUH
#define WARPRAIL_DETAIL_GET_CUH

#include <warprail/detail/check.cuh>
#include <warprail/detail/copy.cuh>
#include <warprail/detail/response.cuh>
#include <warprail/detail/retry.cuh>

namespace warprail {
namespace detail {

/// A blocking get of up to one cell for each thread, and of no more than this, is quicker through
/// response cells than through the driver's copy into device memory.
constexpr u64 kMaxThroughCells = 32768;

WARPRAIL_INLINE Command fetch_command(int pe, Address from, u64 bytes, u64 at, u64 request) {
  return command(WARPRAIL_OP_FETCH, pe, from, request | at << WARPRAIL_REQUEST_AT_SHIFT | bytes);
}

/// Copies n bytes out of a response cell, from an offset `at` that is under 8. Every load crosses
/// the bus, so even the ends are read as 16-byte vectors.
WARPRAIL_INLINE void copy_cell(u64 to, u64 cell, unsigned at, unsigned n) {
  const unsigned end = at + n;
  const auto keep = [&](unsigned start, u64 bits) {
    const unsigned skip = start == 0 ? at : 0;
    const unsigned width = (end - start < 8 ? end - start : 8) - skip;
    write_unaligned<kCallerSide>(to + start + skip - at, bits >> 8 * skip, width);
  };
  WARPRAIL_ROLLED
  for (unsigned start = 0; start < end; start += 64) {
    Bits a = read<kHeapSide, 16>(cell + start), b = read<kHeapSide, 16>(cell + start + 16);
    Bits c = read<kHeapSide, 16>(cell + start + 32), d = read<kHeapSide, 16>(cell + start + 48);
    WARPRAIL_ROLLED
    for (unsigned word = start; word < start + 64 && word < end; word += 8) {
      keep(word, a.low);
      a = {a.high, b.low}, b = {b.high, c.low}, c = {c.high, d.low}, d.low = d.high;
    }
  }
}

/// Has the proxy get the request's bytes, which lie at `from`, straight into local memory.
WARPRAIL_INLINE Status get_reference(const Ring& ring, const RequestInfo& subject, Address from,
                                     LocalRef into, bool blocking) {
  const auto post = [&](u64 request) {
    const Command both[] = {
        command(WARPRAIL_OP_GET, subject.pe, from, subject.bytes),
        command(WARPRAIL_OP_DESTINATION, 0, into.address, request | into.buffer)};
    return enqueue(ring, both);
  };
  release_writes();  // no earlier write to the destination may land on the data
  if (!blocking) return post(0);
  return with_response(
      ring, subject, [&](u64 request) { return post(request | kRespondBit); }, [](unsigned) {});
}

/// Gets a thread's share of the request's bytes through response cells, a fragment in each. The
/// fragments end on aligned words.
WARPRAIL_INLINE Status get_through_cells(const Ring& ring, const RequestInfo& subject, Address from,
                                         u64 dest, Share share) {
  // A thread reads a cell slowly, so a short get is spread over about 32 threads.
  const u64 spread = share.size == 1 ? ~0ull : subject.bytes / 2048 * 64 + 64;
  const unsigned fragment = static_cast<unsigned>(least(spread, WARPRAIL_RESPONSE_BYTES));
  const unsigned lead = from % 8;
  Status status = WARPRAIL_OK;
  WARPRAIL_ROLLED
  for (u64 start = share.rank * fragment; start < lead + subject.bytes && status == WARPRAIL_OK;
       start += share.size * fragment) {
    const unsigned at = start == 0 ? lead : 0;
    const u64 offset = start + at - lead;
    const unsigned n = static_cast<unsigned>(least(fragment - at, subject.bytes - offset));
    status = with_response(
        ring, subject,
        [&](u64 request) {
          return enqueue(ring,
                         fetch_command(subject.pe, from + offset, n, at, request | kRespondBit));
        },
        [&](unsigned cell) { copy_cell(dest + offset, cell_address(ring, cell), at, n); });
  }
  return status;
}

template <class Scope>
WARPRAIL_INLINE Status get(const Context& ctx, void* dest, const void* source, u64 bytes, int pe,
                           bool blocking) {
  const Peer peer(ctx.ring, pe);
  const Address from = bytes == 0 ? 0 : locate(ctx, source, bytes);
  Status status = WARPRAIL_OK;
  if (WARPRAIL_RARELY(!is_pe(ctx, pe) || from == kNowhere)) {
    status = refuse(ctx, WARPRAIL_IN_GET, pe, source, bytes);
  } else if (WARPRAIL_RARELY(is_unusable(ctx, dest, bytes))) {
    status = refuse(ctx, WARPRAIL_IN_DESTINATION, pe, dest, bytes);
  }
  // Also the barrier after which no thread still uses the destination.
  status = group_status<Scope>(status);
  if (status != WARPRAIL_OK || bytes == 0) return status;
  if (WARPRAIL_MOSTLY(peer.mapped())) {
    copy<kHeapSide, Scope::kDepth>(to_u64(dest), peer.at(from), bytes, share_of<Scope>(dest));
    return group_status<Scope>(WARPRAIL_OK);
  }

  const RequestInfo subject{pe, to_u64(source), bytes};
  const bool fits_cells =
      blocking && bytes <= least(WARPRAIL_RESPONSE_BYTES * Scope::size(), kMaxThroughCells);
  LocalRef into;
  if (Scope::rank() == 0) {
    const Address address = Place(ctx, dest).address();
    if (!fits_cells || address < kDeviceBit) into.address = address;
    if (!fits_cells && !into.found()) into = find_buffer(ctx.ring, dest, bytes);
  }
  if (!Scope::any(into.found())) {
    status = get_through_cells(ctx.ring, subject, from, to_u64(dest), share_of<Scope>(dest));
  } else if (into.found()) {
    status = get_reference(ctx.ring, subject, from, into, blocking);
  }
  return group_status<Scope>(status);
}

WARPRAIL_INLINE Fetched get_word(const Ring& ring, const RequestInfo& subject, Address from) {
  return fetch_word(ring, subject, [&](u64 request) {
    return enqueue(ring, command(WARPRAIL_OP_FETCH_WORD, subject.pe, from,
                                 request | kRespondBit | subject.bytes));
  });
}

template <class T, class Policy = LimitRetries>
WARPRAIL_INLINE T get_value(const Context& ctx, const T* source, int pe) {
  if constexpr (sizeof(T) > 8) {
    T value;
    if (get<Thread>(ctx, &value, source, sizeof(T), pe, true) != WARPRAIL_OK) {
      Policy::failed(ctx.ring);
      memset(static_cast<void*>(&value), 0, sizeof(T));
    }
    return value;
  } else {
    const Peer peer(ctx.ring, pe);
    const Address from = locate(ctx, source, sizeof(T));
    if (WARPRAIL_RARELY(from == kNowhere || !is_pe(ctx, pe))) {
      refuse(ctx, WARPRAIL_IN_GET, pe, source, sizeof(T));
      Policy::failed(ctx.ring);
      return value_of<T>(0);
    }
    if (WARPRAIL_RARELY(!peer.mapped())) {
      const Fetched got = get_word(ctx.ring, {pe, to_u64(source), sizeof(T)}, from);
      if (got.status != WARPRAIL_OK) Policy::failed(ctx.ring);
      return value_of<T>(got.bits);
    }
    if constexpr (kIsWord<sizeof(T)>) {
      if (WARPRAIL_MOSTLY(from % sizeof(T) == 0))
        return value_of<T>(read<kHeapSide, sizeof(T)>(peer.at(from)).low);
    }
    return value_of<T>(read_unaligned<kHeapSide>(peer.at(from), sizeof(T)));
  }
}

}  // namespace detail
}  // namespace warprail

#endif
