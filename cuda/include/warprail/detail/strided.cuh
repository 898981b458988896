// Puts and gets of evenly spaced elements. The threads of a group take elements in turn.
#ifndef WARPRAIL_DETAIL_STRIDED_CUH
#define WARPRAIL_DETAIL_STRIDED_CUH

#include <warprail/detail/get.cuh>
#include <warprail/detail/put.cuh>

namespace warprail {
namespace detail {

/// The bytes from the first element to the end of the last, or a length that no heap holds.
WARPRAIL_INLINE u64 span_of(u64 count, u64 stride, u64 size) {
  if (count == 0) return 0;
#ifdef __CUDACC__
  const bool overflows = __umul64hi(count - 1, stride) != 0;
#else
  const bool overflows = count - 1 > ~0ull / stride;
#endif
  const u64 last = (count - 1) * stride;
  return overflows || last == ~0ull ? ~0ull : bytes_of(last + 1, size);
}

/// One end of a strided call. Its stride counts elements.
struct Strided {
  const void* start;
  long long stride;
};

/// Checks both ends, and gives the address of the remote one. kFrom is the source's side.
template <Side kFrom>
WARPRAIL_INLINE Status check_strided(const Context& ctx, Strided remote, Strided local, u64 count,
                                     u64 size, int pe, Address& address) {
  if (remote.stride < 1 || local.stride < 1) {
    const Strided wrong = remote.stride < 1 ? remote : local;
    return refuse(ctx, WARPRAIL_IN_STRIDE, pe, wrong.start, wrong.stride);
  }
  const u64 remote_span = span_of(count, remote.stride, size);
  const u64 local_span = span_of(count, local.stride, size);
  address = count == 0 ? 0 : locate(ctx, remote.start, remote_span);
  if (!is_pe(ctx, pe) || address == kNowhere) {
    return refuse(ctx, kFrom == kCallerSide ? WARPRAIL_IN_PUT : WARPRAIL_IN_GET, pe, remote.start,
                  remote_span);
  }
  if (is_unusable(ctx, local.start, local_span) || local_span > ~to_u64(local.start)) {
    return refuse(ctx, kFrom == kCallerSide ? WARPRAIL_IN_SOURCE : WARPRAIL_IN_DESTINATION, pe,
                  local.start, local_span);
  }
  return WARPRAIL_OK;
}

/// Sends a thread's share of the elements as values, a command for each word that they touch.
WARPRAIL_INLINE Status send_spaced(const Ring& ring, int pe, Spaced to, Spaced from, u64 count,
                                   u64 size, Share share) {
  Status status = WARPRAIL_OK;
  WARPRAIL_ROLLED
  for (u64 i = share.rank; i < count && status == WARPRAIL_OK; i += share.size) {
    WARPRAIL_ROLLED
    for (u64 done = 0; done < size && status == WARPRAIL_OK;) {
      const Address at = to.at(i) + done;
      const unsigned n = static_cast<unsigned>(least(8 - at % 8, size - done));
      status = enqueue(ring, command(n, pe, at, read_unaligned<kCallerSide>(from.at(i) + done, n)));
      done += n;
    }
  }
  return status;
}

/// Gets n elements, which fit in one response cell together.
template <u64 kSize>
WARPRAIL_INLINE Status fetch_spaced(const Ring& ring, const RequestInfo& subject, const Spaced& to,
                                    const Spaced& from, unsigned n) {
  const auto post = [&](u64 request) {
    Status status = WARPRAIL_OK;
    WARPRAIL_ROLLED
    for (unsigned done = 0; done < n && status == WARPRAIL_OK; done += WARPRAIL_MAX_PUSH) {
      const auto make = [&](unsigned k) {
        const unsigned i = done + k;
        return fetch_command(subject.pe, from.at(i), kSize, i * kSize,
                             request | (i + 1 == n ? kRespondBit : 0));
      };
      const unsigned slots = static_cast<unsigned>(least(n - done, WARPRAIL_MAX_PUSH));
      status = push_each<0>(ring, slots, make, nullptr);
    }
    return status;
  };
  return with_response(ring, subject, post, [&](unsigned cell) {
    copy_spaced<kHeapSide, kSize>(to, {cell_address(ring, cell), kSize}, n, {0, 1});
  });
}

template <class Scope, u64 kSize>
WARPRAIL_INLINE Status put_strided(const Context& ctx, Strided dest, Strided source, u64 count,
                                   int pe) {
  const Peer peer(ctx.ring, pe);
  Address to = 0;
  const Status halt = halted(ctx.ring);
  Status status = check_strided<kCallerSide>(ctx, dest, source, count, kSize, pe, to);
  status = group_status<Scope>(status != WARPRAIL_OK ? status : halt);
  if (status != WARPRAIL_OK) return status;
  const u64 step = dest.stride * kSize;
  const Spaced from{to_u64(source.start), source.stride * kSize};
  if (peer.mapped()) {
    copy_spaced<kCallerSide, kSize>({peer.at(to), step}, from, count, share_of<Scope>());
  } else {
    status = send_spaced(ctx.ring, pe, {to, step}, from, count, kSize, share_of<Scope>());
  }
  return group_status<Scope>(status);
}

template <class Scope, u64 kSize>
WARPRAIL_INLINE Status get_strided(const Context& ctx, Strided dest, Strided source, u64 count,
                                   int pe) {
  const Peer peer(ctx.ring, pe);
  Address address = 0;
  Status status =
      group_status<Scope>(check_strided<kHeapSide>(ctx, source, dest, count, kSize, pe, address));
  if (status != WARPRAIL_OK) return status;
  const Spaced to{to_u64(dest.start), dest.stride * kSize}, from{address, source.stride * kSize};
  const Share share = share_of<Scope>(dest.start);
  if (peer.mapped()) {
    copy_spaced<kHeapSide, kSize>(to, {peer.at(address), from.step}, count, share);
    return group_status<Scope>(WARPRAIL_OK);
  }
  // A request takes as many elements as fit in a cell, but few enough to leave work for every
  // thread.
  constexpr u64 kFit = kSize < WARPRAIL_RESPONSE_BYTES ? WARPRAIL_RESPONSE_BYTES / kSize : 1;
  const unsigned even = static_cast<unsigned>(least(count, kFit * share.size)) + share.size - 1;
  const unsigned batch = even / share.size;
  WARPRAIL_ROLLED
  for (u64 i = share.rank * batch; i < count && status == WARPRAIL_OK; i += share.size * batch) {
    const RequestInfo subject{pe, to_u64(source.start) + i * from.step, kSize};
    if constexpr (kFit == 1) {
      status = get_through_cells(ctx.ring, subject, from.at(i), to.at(i), {0, 1});
    } else {
      status = fetch_spaced<kSize>(ctx.ring, subject, {to.at(i), to.step}, {from.at(i), from.step},
                                   static_cast<unsigned>(least(count - i, batch)));
    }
  }
  return group_status<Scope>(status);
}

}  // namespace detail
}  // namespace warprail

#endif
