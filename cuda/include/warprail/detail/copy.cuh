// Copies by load and store between the caller's memory and a mapped heap.
//
// The heap is always accessed in aligned words, each exactly once, so none of them tears. The
// accesses to the caller's memory make up for any difference in alignment. No byte outside either
// range is touched.
#ifndef WARPRAIL_DETAIL_COPY_CUH
#define WARPRAIL_DETAIL_COPY_CUH

#include <warprail/detail/access.cuh>
#include <warprail/detail/scope.cuh>

namespace warprail {
namespace detail {

/// A gate can stop a copy. The copy calls it as it begins each batch of loads, so that the gate's
/// own load travels with them, and stores the batch only if it gave WARPRAIL_OK. This gate stops
/// nothing.
struct NoGate {
  WARPRAIL_INLINE Status operator()() const { return WARPRAIL_OK; }
};

/// The gate of a put, which stores nothing once the PE's kernels are halted.
struct HaltGate {
  const warprail_ring& ring;
  WARPRAIL_INLINE Status operator()() const { return halted(ring); }
};

/// Moves a thread's share of count items, with kDepth loads in flight. Gives the gate's status.
template <unsigned kDepth = 4, class Load, class Store, class Gate = NoGate>
WARPRAIL_INLINE Status copy_items(u64 count, Share share, Load load_item, Store store_item,
                                  Gate gate = {}) {
  WARPRAIL_ROLLED
  for (u64 i = share.rank; i < count; i += kDepth * share.size) {
    const unsigned left = static_cast<unsigned>(least(count - i, kDepth * share.size));
    const Status status = gate();
    decltype(load_item(i)) held[kDepth] = {};
    WARPRAIL_UNROLLED
    for (unsigned k = 0; k < kDepth; ++k) {
      if (k * share.size < left) held[k] = load_item(i + k * share.size);
    }
    if (WARPRAIL_RARELY(status != WARPRAIL_OK)) return status;
    WARPRAIL_UNROLLED
    for (unsigned k = 0; k < kDepth; ++k) {
      if (k * share.size < left) store_item(i + k * share.size, held[k]);
    }
  }
  return WARPRAIL_OK;
}

/// The 8 bytes that start `shift` bits into low, where shift is under 64.
WARPRAIL_INLINE u64 funnel(u64 low, u64 high, unsigned shift) {
  return low >> shift | high << 1 << (63 - shift);
}

/// Puts 16-byte vectors from a source that is not aligned. Reads up to 8 bytes on either side.
template <class Gate>
WARPRAIL_INLINE Status put_misaligned(u64 to, u64 from, u64 vectors, Share share, Gate gate) {
  struct Three {
    u64 a, b, c;
  };
  const unsigned shift = from % 8 * 8;
  from -= from % 8;
  return copy_items<3>(
      vectors, share,
      [&](u64 i) {
        const u64 at = from + 16 * i;
        return Three{read<kCallerSide, 8>(at).low, read<kCallerSide, 8>(at + 8).low,
                     read<kCallerSide, 8>(at + 16).low};
      },
      [&](u64 i, Three got) {
        write<kHeapSide, 16>(to + 16 * i,
                             {funnel(got.a, got.b, shift), funnel(got.b, got.c, shift)});
      },
      gate);
}

/// Writes 16 bytes of the caller's memory at any alignment. Where a group works together, lanes
/// with adjacent bytes write the word that they share as one.
WARPRAIL_INLINE void write_misaligned(u64 at, Bits bits, [[maybe_unused]] bool together) {
  const unsigned rest = at % 8, head = 8 - rest;
  if (rest == 0) {
    write<kCallerSide, 8>(at, {bits.low, 0});
    write<kCallerSide, 8>(at + 8, {bits.high, 0});
    return;
  }
  bool follows = false, followed = false;
#ifdef __CUDACC__
  unsigned lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  const unsigned here = __activemask();
  const u64 before = __shfl_up_sync(here, bits.high, 1);
  follows = __shfl_up_sync(here, at, 1) + 16 == at && (here << 1 >> lane & 1) != 0 && together;
  followed = (__ballot_sync(here, follows) >> 1 >> lane & 1) != 0;
  if (follows) write<kCallerSide, 8>(at - rest, {funnel(before, bits.low, 8 * head), 0});
#endif
  if (!follows) {
    if (head & 1) write<kCallerSide, 1>(at, {bits.low, 0});
    if (head & 2) write<kCallerSide, 2>(at + (head & 1), {bits.low >> 8 * (head & 1), 0});
    if (head & 4) write<kCallerSide, 4>(at + (head & 3), {bits.low >> 8 * (head & 3), 0});
  }
  write<kCallerSide, 8>(at + head, {funnel(bits.low, bits.high, 8 * head), 0});
  if (followed) return;
  const u64 tail = bits.high >> 8 * head;
  at += head + 8;
  if (rest & 4) write<kCallerSide, 4>(at, {tail, 0});
  if (rest & 2) write<kCallerSide, 2>(at + (rest & 4), {tail >> 8 * (rest & 4), 0});
  if (rest & 1) write<kCallerSide, 1>(at + (rest & 6), {tail >> 8 * (rest & 6), 0});
}

/// Copies a thread's share of the bytes. kFrom is the source's side: kCallerSide for a put. Gives
/// the status with which the gate stopped it, since the host may have ended a halt before the
/// caller could look. kAlike promises that the two addresses are equal modulo 16.
template <Side kFrom, unsigned kDepth, bool kAlike = false, class Gate = NoGate>
WARPRAIL_INLINE Status copy(u64 to, u64 from, u64 bytes, Share share, Gate gate = {}) {
  constexpr Side kTo = kFrom == kCallerSide ? kHeapSide : kCallerSide;
  const u64 heap_at = kFrom == kHeapSide ? from : to;
  const bool misaligned = !kAlike && (to - from) % 16 != 0;
  const unsigned margin = misaligned && kFrom == kCallerSide ? 8 : 0;
  const unsigned head = static_cast<unsigned>(least((0 - heap_at - margin) % 16 + margin, bytes));
  const u64 vectors = bytes < head + u64{margin} ? 0 : (bytes - head - margin) / 16;

  // The bytes before and after the vectors move in the heap's aligned 8-byte words.
  const unsigned lead = heap_at % 8, ends = static_cast<unsigned>(bytes - 16 * vectors);
  WARPRAIL_ROLLED
  for (unsigned word = 8 * share.rank; word < lead + ends; word += 8 * share.size) {
    const unsigned begin = word == 0 ? 0 : word - lead;
    const unsigned n = (word + 8 - lead < ends ? word + 8 - lead : ends) - begin;
    const u64 offset = begin < head ? begin : begin + 16 * vectors;
    const Status status = gate();
    const u64 bits = read_unaligned<kFrom>(from + offset, n);
    if (WARPRAIL_RARELY(status != WARPRAIL_OK)) return status;
    write_unaligned<kTo>(to + offset, bits, n);
  }

  to += head, from += head;
  if (share.size >= 32) {  // each warp then starts on a 128-byte line
    const unsigned ahead = to / 16 % 8;
    share.rank += (share.rank < ahead ? share.size : 0) - ahead;
  }
  const auto load_vector = [&](u64 i) { return read<kFrom, 16>(from + 16 * i); };
  if (!misaligned) {
    return copy_items<kDepth>(
        vectors, share, load_vector, [&](u64 i, Bits got) { write<kTo, 16>(to + 16 * i, got); },
        gate);
  } else if constexpr (kFrom == kCallerSide) {
    return put_misaligned(to, from, vectors, share, gate);
  } else {
    return copy_items<2>(
        vectors, share, load_vector,
        [&](u64 i, Bits got) { write_misaligned(to + 16 * i, got, share.size > 1); }, gate);
  }
}

/// Elements that lie `step` bytes apart.
struct Spaced {
  u64 start, step;
  WARPRAIL_INLINE u64 at(u64 i) const { return start + i * step; }
};

/// Copies a thread's share of count elements of kSize bytes. The steps are multiples of kSize.
template <Side kFrom, u64 kSize>
WARPRAIL_INLINE void copy_spaced(Spaced to, Spaced from, u64 count, Share share) {
  constexpr Side kTo = kFrom == kCallerSide ? kHeapSide : kCallerSide;
  if constexpr (kIsWord<kSize>) {
    if ((to.start | from.start) % kSize == 0) {
      copy_items(
          count, share, [&](u64 i) { return read<kFrom, kSize>(from.at(i)); },
          [&](u64 i, Bits got) { write<kTo, kSize>(to.at(i), got); });
      return;
    }
  }
  WARPRAIL_ROLLED
  for (u64 i = share.rank; i < count; i += share.size) {
    const u64 heap_at = kFrom == kHeapSide ? from.at(i) : to.at(i);
    WARPRAIL_ROLLED
    for (u64 done = 0; done < kSize;) {
      const unsigned n = static_cast<unsigned>(least(8 - (heap_at + done) % 8, kSize - done));
      write_unaligned<kTo>(to.at(i) + done, read_unaligned<kFrom>(from.at(i) + done, n), n);
      done += n;
    }
  }
}

}  // namespace detail
}  // namespace warprail

#endif
