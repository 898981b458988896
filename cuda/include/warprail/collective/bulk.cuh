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
    unsigned bytes[kDepth] = {}, longest = 0, ranges = 0, tails = 0;
    WARPRAIL_UNROLLED
    for (unsigned k = 0; k < kDepth; ++k) {
      if (first + k >= n) break;
      const Transfer t = transfer(first + k);
      if (t.to == t.from.at || t.from.bytes == 0) continue;
      to[k] = t.to, from[k] = t.from.at, bytes[k] = static_cast<unsigned>(t.from.bytes);
      bits |= t.to | t.from.at | (t.from.bytes >= kLongest);
      tails |= bytes[k] % 16;
      longest = bytes[k] > longest ? bytes[k] : longest;
      ++ranges;
    }
    // A range's own loop has more loads in flight than one or two ranges have here.
    if (bits % 16 != 0 || (ranges < 3 && longest > 32 * share.size)) {
      copy_in_turn(first, first + kDepth < n ? first + kDepth : n, share, transfer);
      continue;
    }
    if (WARPRAIL_RARELY(tails != 0) && share.rank == share.size - 1) {
      WARPRAIL_UNROLLED
      for (unsigned k = 0; k < kDepth; ++k) {
        const unsigned left = bytes[k] % 16, at = bytes[k] - left;
        if (left != 0) store_vector(to[k] + at, load_vector(from[k] + at, left), left);
      }
    }
    WARPRAIL_ROLLED
    for (unsigned at = 16 * share.rank; at < longest; at += 16 * share.size) {
      Bits held[kDepth] = {};
      WARPRAIL_UNROLLED
      for (unsigned k = 0; k < kDepth; ++k) {
        if (at + 16 <= bytes[k]) held[k] = read<kCallerSide, 16>(from[k] + at);
      }
      WARPRAIL_UNROLLED
      for (unsigned k = 0; k < kDepth; ++k) {
        if (at + 16 <= bytes[k]) write<kCallerSide, 16>(to[k] + at, held[k]);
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

/// The operands of a reduction among up to 16 members, and as many places for its result, of which
/// any may be 0.
struct alignas(16) Places {
  u64 sources[WARPRAIL_SYNC_RADIX], dests[WARPRAIL_SYNC_RADIX];
  u64 bytes;     // of each
  bool aligned;  // all are multiples of 16
};

/// Sums a thread's share of the whole vectors of aligned floats of type T, from exactly kMembers
/// sources. This loop takes a long call's time, and has nothing in it that it can do without.
template <class T, unsigned kMembers>
WARPRAIL_CALLED void sum_vectors(const Places& places, Share share) {
  constexpr unsigned kVectors = kMembers == 2 ? 2 : 1;  // that a thread loads from a source at once
  const auto sum = float_sum<T>(u64{WARPRAIL_REDUCE_SUM} << WARPRAIL_SIGNATURE_REDUCTION_SHIFT, 0);
  const unsigned step = 16 * share.size;
  const u64 end = places.bytes & ~15ull;
  WARPRAIL_ROLLED
  for (u64 at = 16 * share.rank; at < end; at += kVectors * step) {
    Bits held[kVectors][kMembers] = {};
    const unsigned vectors = kVectors == 2 && at + step < end ? 2 : 1;
    WARPRAIL_UNROLLED
    for (unsigned v = 0; v < kVectors; ++v) {
      WARPRAIL_UNROLLED
      for (unsigned k = 0; k < kMembers; ++k) {
        if (v < vectors) held[v][k] = read<kCallerSide, 16>(places.sources[k] + at + v * step);
      }
    }
    WARPRAIL_UNROLLED
    for (unsigned v = 0; v < kVectors; ++v) {
      if (v == vectors) break;
      Partial partial{};
      sum.accumulate(partial, held[v], 0, kMembers);
      const Bits result = sum.finish(partial);
      WARPRAIL_UNROLLED
      for (unsigned k = 0; k < kMembers; ++k) {
        if (const u64 to = places.dests[k]) write<kCallerSide, 16>(to + at + v * step, result);
      }
    }
  }
}

/// Reduces a thread's share of n sources, from `begin` to `end`. With kWhole those are aligned
/// vectors.
template <bool kWhole, Reductions kWhich>
WARPRAIL_INLINE void reduce_vectors(Reducer<kWhich> reducer, const Places& places, unsigned n,
                                    u64 begin, u64 end, Share share) {
  unsigned dests = n;
  while (dests > 0 && places.dests[dests - 1] == 0) --dests;
  WARPRAIL_ROLLED
  for (u64 at = begin + 16 * share.rank; at < end; at += 16 * share.size) {
    const auto load_operand = [&](unsigned i) {
      const u64 from = places.sources[i] + at;
      return kWhole ? read<kCallerSide, 16>(from) : load_vector(from, end - at);
    };
    const Bits result = reducer.finish(
        fold(reducer, n, load_operand, [&](unsigned, Bits got) { return reducer.start(got); }));
    WARPRAIL_ROLLED
    for (unsigned i = 0; i < dests; ++i) {
      const u64 to = places.dests[i];
      if (to != 0 && kWhole) write<kCallerSide, 16>(to + at, result);
      if (to != 0 && !kWhole) store_vector(to + at, result, end - at);
    }
  }
}

/// sum_vectors(), for an average too, and any number of members.
template <class T>
WARPRAIL_CALLED void sum_any_vectors(u64 signature, const Places& places, unsigned n, Share share) {
  reduce_vectors<true>(float_sum<T>(signature, n), places, n, 0, places.bytes & ~15ull, share);
}

/// Sums or averages the floats after the last whole vector, for one thread.
template <class T>
WARPRAIL_CALLED void sum_tail(u64 signature, const Places& places, unsigned n) {
  const u64 end = places.bytes;
  reduce_vectors<false>(float_sum<T>(signature, n), places, n, end & ~15ull, end, {0, 1});
}

template <class = void>
WARPRAIL_CALLED void reduce_any(u64 signature, const Places& places, unsigned n, u64 begin,
                                Share share) {
  reduce_vectors<false>(Reducer<kAnyReduction>(signature, n), places, n, begin, places.bytes,
                        share);
}

/// Sums or averages a thread's share of n aligned sources of floats of type T. With kTuned each
/// usual size of team has a loop of its own, which makes more code.
template <class T, bool kTuned>
WARPRAIL_INLINE void sum_ranges(u64 signature, const Places& places, unsigned n, Share share) {
  // The last thread is the likeliest to have no vector.
  const bool takes_tail = places.bytes % 16 != 0 && share.rank == share.size - 1;
  if constexpr (kTuned) {
    const bool only_sums = !float_sum<T>(signature, n).averages();
    if (takes_tail) sum_tail<T>(signature, places, n);
    if (n == 2 && only_sums) return sum_vectors<T, 2>(places, share);
    if (n == 4 && only_sums) return sum_vectors<T, 4>(places, share);
    if (n == 8 && only_sums) return sum_vectors<T, 8>(places, share);
  } else if (takes_tail) {
    reduce_any(signature, places, n, places.bytes & ~15ull, {0, 1});
  }
  sum_any_vectors<T>(signature, places, n, share);
}

/// Reduces a thread's share of n sources. kTuned is as for sum_ranges().
template <bool kTuned>
WARPRAIL_INLINE void reduce_ranges(u64 signature, const Places& places, unsigned n, Share share) {
  if (!places.aligned || !Reducer<kAnyReduction>(signature, n).sums_floats()) {
    reduce_any(signature, places, n, 0, share);
  } else if (has_type<float>(signature)) {
    sum_ranges<float, kTuned>(signature, places, n, share);
  } else if (has_type<BFloat16>(signature)) {
    sum_ranges<BFloat16, kTuned>(signature, places, n, share);
  } else {
    sum_ranges<Float16, kTuned>(signature, places, n, share);
  }
}

/// Calls set(i) for each of n members, to fill a Places. It gives whether that member's places are
/// aligned. With kShared the group has one Places, and this is a barrier. Otherwise each thread has
/// its own.
template <class Scope, bool kShared, class Set>
WARPRAIL_INLINE void fill_places(Places& places, unsigned n, Set set) {
  bool aligned = true;
  WARPRAIL_ROLLED
  for (unsigned i = kShared ? Scope::rank() : 0; i < n; i += kShared ? Scope::size() : 1) {
    aligned &= set(i);
  }
  if (kShared) aligned = !Scope::any(!aligned);
  if (!kShared || Scope::rank() == 0) places.aligned = aligned;
  if (kShared) Scope::any(false);
}

}  // namespace detail
}  // namespace warprail

#endif
