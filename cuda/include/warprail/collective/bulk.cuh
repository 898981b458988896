// The loops in which long calls spend their time: copies and reductions of whole ranges.
#ifndef WARPRAIL_COLLECTIVE_BULK_CUH
#define WARPRAIL_COLLECTIVE_BULK_CUH

#include <warprail/collective/call.cuh>
#include <warprail/collective/reducer.cuh>
#include <warprail/detail/copy.cuh>

namespace warprail {
namespace detail {

/// Copies a thread's share of a range, unless it is in its place already.
template <class = void>
WARPRAIL_CALLED void copy_range(u64 to, Range from, Share share) {
  if (to != from.at && from.bytes != 0) copy<kCallerSide, 4>(to, from.at, from.bytes, share);
}

/// A range to copy, and where to.
struct Transfer {
  u64 to;
  Range from;
};

/// Copies a thread's share of the ranges that transfer(i) gives for i from `begin` to `end`, one
/// range after the other.
template <class MakeTransfer>
WARPRAIL_INLINE void copy_in_turn(unsigned begin, unsigned end, Share share,
                                  MakeTransfer transfer) {
  WARPRAIL_ROLLED
  for (unsigned i = begin; i < end; ++i) {
    const Transfer t = transfer(i);
    if (t.from.bytes != 0) copy_range(t.to, t.from, share);
  }
}

/// Copies a thread's share of n ranges. The loads of several ranges are in flight at once, which a
/// short range could not achieve alone.
template <class MakeTransfer>
WARPRAIL_INLINE void copy_together(unsigned n, Share share, MakeTransfer transfer) {
  constexpr unsigned kDepth = 4;
  constexpr u64 kLongest = 1u << 31;
  WARPRAIL_ROLLED
  for (unsigned first = 0; first < n; first += kDepth) {
    u64 to[kDepth] = {}, from[kDepth] = {}, bits = 0;
    unsigned bytes[kDepth] = {}, longest = 0, ranges = 0;
    WARPRAIL_UNROLLED
    for (unsigned k = 0; k < kDepth; ++k) {
      if (first + k >= n) break;
      const Transfer t = transfer(first + k);
      if (t.to == t.from.at || t.from.bytes == 0) continue;
      to[k] = t.to, from[k] = t.from.at, bytes[k] = static_cast<unsigned>(t.from.bytes);
      bits |= t.to | t.from.at | t.from.bytes | (t.from.bytes >= kLongest);
      longest = bytes[k] > longest ? bytes[k] : longest;
      ++ranges;
    }
    // A range's own loop has more loads in flight than one or two ranges have here.
    if (bits % 16 != 0 || (ranges < 3 && longest > 32 * share.size)) {
      copy_in_turn(first, first + kDepth < n ? first + kDepth : n, share, transfer);
      continue;
    }
    WARPRAIL_ROLLED
    for (unsigned at = 16 * share.rank; at < longest; at += 16 * share.size) {
      Bits held[kDepth] = {};
      WARPRAIL_UNROLLED
      for (unsigned k = 0; k < kDepth; ++k) {
        if (at < bytes[k]) held[k] = read<kCallerSide, 16>(from[k] + at);
      }
      WARPRAIL_UNROLLED
      for (unsigned k = 0; k < kDepth; ++k) {
        if (at < bytes[k]) write<kCallerSide, 16>(to[k] + at, held[k]);
      }
    }
  }
}

/// Copies a thread's share of n ranges, which transfer(i) gives. kTogether costs registers.
template <bool kTogether, class MakeTransfer>
WARPRAIL_INLINE void copy_ranges(unsigned n, Share share, MakeTransfer transfer) {
  if constexpr (kTogether) {
    copy_together(n, share, transfer);
  } else {
    copy_in_turn(0, n, share, transfer);
  }
}

/// The operands of a reduction among up to 16 members, and the places that get its result, of which
/// any may be 0.
struct Places {
  u64 sources[WARPRAIL_SYNC_RADIX], dests[WARPRAIL_SYNC_RADIX];
};

/// Reduces a thread's share of the bytes from `begin` to `end`. With kWhole those are aligned
/// vectors.
template <bool kWhole, Reductions kWhich>
WARPRAIL_INLINE void reduce_vectors(Reducer<kWhich> reducer, const Places& places, unsigned sources,
                                    unsigned dests, u64 begin, u64 end, Share share) {
  WARPRAIL_ROLLED
  for (u64 at = begin + 16 * share.rank; at < end; at += 16 * share.size) {
    const auto load_operand = [&](unsigned i) {
      const u64 from = places.sources[i] + at;
      return kWhole ? read<kCallerSide, 16>(from) : load_vector(from, end - at);
    };
    const Bits result = reducer.finish(fold(
        reducer, sources, load_operand, [&](unsigned, Bits got) { return reducer.start(got); }));
    WARPRAIL_ROLLED
    for (unsigned i = 0; i < dests; ++i) {
      const u64 to = places.dests[i];
      if (to != 0 && kWhole) write<kCallerSide, 16>(to + at, result);
      if (to != 0 && !kWhole) store_vector(to + at, result, end - at);
    }
  }
}

template <class = void>
WARPRAIL_CALLED void reduce_any(u64 signature, const Places& places, unsigned sources,
                                unsigned dests, u64 begin, u64 end, Share share) {
  const Reducer<kAnyReduction> reducer(signature, sources);
  reduce_vectors<false>(reducer, places, sources, dests, begin, end, share);
}

/// Reduces a thread's share of that many bytes of each source. Aligned sums of floats have loops of
/// their own.
WARPRAIL_INLINE void reduce_ranges(u64 signature, const Places& places, unsigned sources,
                                   unsigned dests, u64 bytes, Share share) {
  constexpr u64 kFloatSum = kTypeSignature<float> | u64{WARPRAIL_REDUCE_SUM}
                                                        << WARPRAIL_SIGNATURE_REDUCTION_SHIFT;
  const Reducer<kKnownReduction> float_sum(kFloatSum, sources);
  const Reducer<kFloatSums> other_sum(signature, sources);
  u64 bits = 0;
  WARPRAIL_ROLLED
  for (unsigned i = 0; i < sources; ++i)
    bits |= places.sources[i] | (i < dests ? places.dests[i] : 0);
  const u64 whole = bits % 16 == 0 && other_sum.sums_floats() ? bytes & ~15ull : 0;
  if (other_sum.kind() == float_sum.kind()) {
    reduce_vectors<true>(float_sum, places, sources, dests, 0, whole, share);
  } else {
    reduce_vectors<true>(other_sum, places, sources, dests, 0, whole, share);
  }
  if (whole != bytes) reduce_any(signature, places, sources, dests, whole, bytes, share);
}

/// Calls set(i) for each of n members, to fill a Places. With kShared the group has one, and this
/// is a barrier. Otherwise each thread has its own.
template <class Scope, bool kShared, class Set>
WARPRAIL_INLINE void fill_places(unsigned n, Set set) {
  WARPRAIL_ROLLED
  for (unsigned i = kShared ? Scope::rank() : 0; i < n; i += kShared ? Scope::size() : 1) set(i);
  if (kShared) Scope::any(false);
}

}  // namespace detail
}  // namespace warprail

#endif
