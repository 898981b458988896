// Puts of scattered pages. Include <warprail/shmem.cuh>.
#ifndef WARPRAIL_SHMEM_PAGES_CUH
#define WARPRAIL_SHMEM_PAGES_CUH

#include <warprail/shmem/rma.cuh>

namespace warprail {
namespace detail {

/// One end of a paged put.
template <class Index>
struct Paged {
  u64 start, bytes;  // of page 0
  const Index* list;

  WARPRAIL_INLINE u64 offset(u64 i) const { return static_cast<u64>(list[i]) * bytes; }
  WARPRAIL_INLINE void* page(u64 i) const { return reinterpret_cast<void*>(start + offset(i)); }

  /// The bytes from the start to the end of a page, or more than any memory holds.
  WARPRAIL_INLINE u64 span(u64 i, u64 limit) const {
    return static_cast<u64>(list[i]) < limit ? offset(i) + bytes : ~0ull;
  }
};

/// Checks a member's share of the pages. Each lies in the same memory as page 0.
template <class Index>
WARPRAIL_INLINE Status check_pages(const Context& ctx, Paged<Index> to, Paged<Index> from,
                                   u64 count, int pe, Share share) {
  if (to.list == nullptr || from.list == nullptr)
    return refuse(ctx, WARPRAIL_IN_SOURCE, pe, nullptr, bytes_of(count, sizeof(Index)));
  const u64 limit = (1ull << 62) / to.bytes;
  const void* dest = reinterpret_cast<const void*>(to.start);
  const void* source = reinterpret_cast<const void*>(from.start);
  WARPRAIL_ROLLED
  for (u64 i = share.rank; i < count; i += share.size) {
    const u64 written = to.span(i, limit), taken = from.span(i, limit);
    if (WARPRAIL_RARELY(locate(ctx, dest, written) == kNowhere))
      return refuse(ctx, WARPRAIL_IN_PUT, pe, dest, written);
    if (WARPRAIL_RARELY(taken == ~0ull || is_unusable(ctx, source, taken)))
      return refuse(ctx, WARPRAIL_IN_SOURCE, pe, source, taken);
  }
  return WARPRAIL_OK;
}

/// Copies a member's share of pages that are whole, aligned vectors, and under 1 GiB. Each is cut
/// into tiles of kDepth vectors for every lane of a warp, which the warps take in turn. So a page's
/// end idles no other warp, and a tile's place is looked up while the one before it is loaded.
template <unsigned kDepth, class Index>
WARPRAIL_INLINE void stream_pages(Paged<Index> to, Paged<Index> from, u64 count, Share share) {
  const unsigned lanes = share.size < 32 ? share.size : 32, warps = share.size / lanes;
  const unsigned warp = share.rank / lanes, row = 16 * lanes,
                 bytes = static_cast<unsigned>(to.bytes);
  const unsigned tiles = (bytes - 1) / (kDepth * row) + 1;
  const unsigned first = 16 * (share.rank % lanes), end = tiles * kDepth * row;
  const unsigned pages_on = warps / tiles, bytes_on = warps % tiles * kDepth * row;
  u64 page = warp / tiles;
  if (warp >= warps || page >= count) return;
  unsigned within = warp % tiles * kDepth * row + first;
  Index source = from.list[page], dest = to.list[page];
  WARPRAIL_ROLLED
  while (page < count) {
    const u64 load_at = from.start + static_cast<u64>(source) * bytes + within;
    const u64 store_at = to.start + static_cast<u64>(dest) * bytes + within;
    const unsigned left = within < bytes ? bytes - within : 0;
    Bits held[kDepth] = {};
    WARPRAIL_UNROLLED
    for (unsigned k = 0; k < kDepth; ++k) {
      if (k * row < left) held[k] = read<kCallerSide, 16>(load_at + k * row);
    }
    page += pages_on, within += bytes_on;
    if (within >= end) ++page, within -= end;
    if (page < count) source = from.list[page], dest = to.list[page];
    WARPRAIL_UNROLLED
    for (unsigned k = 0; k < kDepth; ++k) {
      if (k * row < left) write<kHeapSide, 16>(store_at + k * row, held[k]);
    }
  }
}

template <class Scope, class Index>
WARPRAIL_INLINE void copy_pages(Paged<Index> to, Paged<Index> from, u64 count) {
  if ((to.start | from.start | to.bytes) % 16 == 0 && to.bytes < 1u << 30)
    return stream_pages<Scope::kDepth>(to, from, count, share_of<Scope>());
  WARPRAIL_ROLLED
  for (u64 i = 0; i < count; ++i) {
    copy<kCallerSide, Scope::kDepth>(to_u64(to.page(i)), to_u64(from.page(i)), to.bytes,
                                     share_of<Scope>());
  }
}

/// Has the proxy read pages that lie in a heap. `first` is the put of page 0 to page 0. The proxy
/// reads sources in the same memory in order, so a blocking call waits only for the last page.
template <class Scope, class Index>
WARPRAIL_INLINE Status refer_to_pages(const Ring& ring, Put first, Paged<Index> to,
                                      Paged<Index> from, u64 count, bool blocking) {
  Status status = WARPRAIL_OK;
  if (Scope::rank() < count - 1) release_writes();
  WARPRAIL_ROLLED
  for (u64 i = Scope::rank(); i < count - 1 && status == WARPRAIL_OK; i += Scope::size()) {
    status = enqueue(ring, {put_command(first.pe, first.to + to.offset(i), first.bytes),
                            source_command(first.from.address + from.offset(i))});
  }
  status = group_status<Scope>(status);
  if (status != WARPRAIL_OK) return status;
  first.to += to.offset(count - 1);
  first.from.address += from.offset(count - 1);
  return group_status<Scope>(Scope::rank() == 0 ? send_reference(ring, first, blocking) : status);
}

/// Sends pages from outside the heaps, each as a put of its own.
template <class Scope, class Index>
WARPRAIL_INLINE Status send_pages(const Ring& ring, const Put& first, Paged<Index> to,
                                  Paged<Index> from, u64 count, bool blocking) {
  Status status = WARPRAIL_OK;
  WARPRAIL_ROLLED
  for (u64 i = 0; i < count && status == WARPRAIL_OK; ++i) {
    const auto* source = static_cast<const unsigned char*>(from.page(i));
    Put put{first.pe, first.to + to.offset(i), 0, {}, source, first.bytes, {}};
    status = put_remote<Scope, 1>(ring, put, blocking);  // a deeper copy passes 64 registers
  }
  if (status != WARPRAIL_OK || !first.signal.wanted) return status;
  if (Scope::rank() == 0) {
    fence_device();
    status =
        enqueue(ring, signal_command(first.pe, first.word, first.signal.value, first.signal.add));
  }
  return group_status<Scope>(status);
}

template <class Scope, class Index>
WARPRAIL_INLINE Status put_pages(const Context& ctx, void* dest, const void* source, u64 bytes,
                                 const Index* dest_pages, const Index* source_pages, u64 count,
                                 int pe, bool blocking, Signal signal = {}) {
  static_assert(Index(1) / 2 == 0, "a page list holds integers");
  const Peer peer(ctx.ring, pe);
  const Paged<Index> from{to_u64(source), bytes, source_pages};
  Paged<Index> to{to_u64(dest), bytes, dest_pages};
  if (bytes == 0 || count == 0) bytes = count = 0;
  const Status halt = halted(ctx.ring);
  Put first;
  Status status = check(ctx, dest, source, bytes, pe, signal, first);
  // Also the barrier after which any member may read what another wrote to the lists and the
  // source.
  status = group_status<Scope>(status != WARPRAIL_OK ? status : halt);
  if (status == WARPRAIL_OK && count != 0)
    status = group_status<Scope>(check_pages(ctx, to, from, count, pe, share_of<Scope>()));
  if (status != WARPRAIL_OK) return status;
  if (!peer.mapped()) {
    if (count != 0 && first.from.found())
      return refer_to_pages<Scope>(ctx.ring, first, to, from, count, blocking);
    return send_pages<Scope>(ctx.ring, first, to, from, count, blocking);
  }
  to.start = peer.at(first.to);
  if (count != 0) copy_pages<Scope>(to, from, count);
  Scope::any(false);
  if (!signal.wanted) return WARPRAIL_OK;
  return group_status<Scope>(Scope::rank() == 0 ? signal_mapped(ctx.ring, peer, first) : status);
}

template <class Scope, class Index>
WARPRAIL_INLINE Status put_pages_signal(const Context& ctx, void* dest, const void* source,
                                        u64 bytes, const Index* dest_pages,
                                        const Index* source_pages, u64 count, Word word, u64 value,
                                        int op, int pe, bool blocking) {
  if (op != SHMEM_SIGNAL_SET && op != SHMEM_SIGNAL_ADD) {
    return refuse(ctx, WARPRAIL_IN_ARGUMENT_CHECK, op, word.at, 8);
  }
  return put_pages<Scope>(ctx, dest, source, bytes, dest_pages, source_pages, count, pe, blocking,
                          Signal{true, word.at, value, op == SHMEM_SIGNAL_ADD});
}

}  // namespace detail
}  // namespace warprail

// typed.cuh defines these calls.
//
//   shmem_put_pages[_nbi][_warp|_block](ctx, dest, source, length, to, from, count, pe)
//   shmem_put_pages_signal[_nbi][_warp|_block](ctx, dest, source, length, to, from, count,
//                                              word, value, op, pe)
//
// Copies count pages of `length` elements: page from[i] of source to page to[i] of dest on a PE.
// The lists hold integers of one type, lie in any memory that the caller can address, and may
// change once the call returns. Every index is checked before anything moves. If `to` names a page
// twice, its bytes come from either source. Scope, order and completion are those of
// shmem_put_signal.

#endif
