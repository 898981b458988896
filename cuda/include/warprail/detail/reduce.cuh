// Reductions. Every element is combined in the order of the members' ranks, whatever the length,
// the scope and the transport, so a floating-point result always has the same bits.
//
// Short operands are gathered on the eager path, and each member reduces them itself. Of long ones,
// each member reads one part from all the others, reduces it, and sends it to those that want it.
// No one else touches that part, so this works in place.
#ifndef WARPRAIL_DETAIL_REDUCE_CUH
#define WARPRAIL_DETAIL_REDUCE_CUH

#include <warprail/detail/collective.cuh>
#include <warprail/detail/element.cuh>

namespace warprail {
namespace detail {

/// Reduces the bytes from `begin` to `end` of n operands, which operand(i) locates, in accesses of
/// kBytes.
template <class E, unsigned kOp, unsigned kBytes, class Operand>
WARPRAIL_INLINE void fold(u64 out, u64 begin, u64 end, unsigned n, Share share, Operand operand) {
  constexpr unsigned kLanes = kBytes / E::kSize, kBits = 8 * E::kSize;
  constexpr unsigned kDepth = kBytes < 16 || E::kSize == 1 ? 1 : 2;
  const unsigned stride = kBytes * share.size;
  WARPRAIL_ROLLED
  for (u64 at = begin + kBytes * share.rank; at < end; at += kDepth * stride) {
    typename E::Wide held[kDepth][kLanes] = {};
    WARPRAIL_ROLLED
    for (unsigned member = 0; member < n; ++member) {
      const u64 from = operand(member) + at;
      Bits got[kDepth] = {};
      WARPRAIL_UNROLLED
      for (unsigned k = 0; k < kDepth; ++k) {
        if (at + k * stride < end) got[k] = read<kHeapSide, kBytes>(from + k * stride);
      }
      WARPRAIL_UNROLLED
      for (unsigned i = 0; i < kDepth * kLanes; ++i) {
        const unsigned k = i / kLanes, bit = i % kLanes * kBits;
        const auto next = E::widen((bit < 64 ? got[k].low : got[k].high) >> bit % 64);
        auto& sum = held[k][i % kLanes];
        sum = member == 0 ? next : combine<E, kOp>(sum, next);
      }
    }
    WARPRAIL_UNROLLED
    for (unsigned k = 0; k < kDepth; ++k) {
      Bits bits{};
      WARPRAIL_UNROLLED
      for (unsigned bit = 0; bit < 8 * kBytes; bit += kBits) {
        const u64 lane = E::narrow(held[k][bit / kBits]) << bit % 64;
        bits.low |= bit < 64 ? lane : 0;
        bits.high |= bit < 64 ? 0 : lane;
      }
      if (at + k * stride < end) write<kHeapSide, kBytes>(out + at + k * stride, bits);
    }
  }
}

template <class Scope, class T, unsigned kOp, u64 kCall>
WARPRAIL_CALLED Status reduce(const Context& ctx, const Team& team, T* dest, const T* source,
                              u64 count, int root = 0) {
  using E = Element<T>;
  static_assert(E::kClass != WARPRAIL_CLASS_BYTES, "a reduction needs a type of number");
  constexpr bool kScatter = kCall == WARPRAIL_CALL_REDUCE_SCATTER;
  constexpr bool kRooted = kCall == WARPRAIL_CALL_REDUCE_ROOT;
  constexpr Pattern kPattern = kScatter ? kAllToAll : kGather;
  Collective<Scope> x(ctx, team);
  if (!x.enter()) return x.result();
  const u64 bytes = bytes_of(count, E::kSize);
  x.reject_if(root < 0 || root >= team.size, WARPRAIL_REJECT_ROOT);
  const Range to = x.operand(dest, bytes, WARPRAIL_REJECT_DEST, E::kSize);
  const Range from =
      x.operand(source, kScatter ? x.row(bytes) : bytes, WARPRAIL_REJECT_SOURCE, E::kSize);
  const Range mine =
      kScatter ? Range{from.at + x.me() * bytes, bytes} : from.part(x.me(), x.size());
  const bool in_place = to.at == from.at || (kScatter && to.at == mine.at);
  x.reject_if(!in_place && to.overlaps(from), WARPRAIL_REJECT_OVERLAP);
  const u64 type = kTypeSignature<T> | u64{kOp} << WARPRAIL_SIGNATURE_REDUCTION_SHIFT;
  x.set_signature(make_signature(kCall, type, bytes, root),
                  from.at + (kScatter ? 0 : to.at * 0x9e3779b97f4a7c15));
  const unsigned eager = x.template eager_bytes<kPattern>(bytes);
  const EagerBlocks blocks{from.at, eager, eager};
  if (!x.template run_eager_round<kPattern>(blocks)) return x.result();
  if (eager == bytes) {
    const auto block = [&](unsigned i) {
      return x.local(x.template block_of<kPattern>(blocks, i));
    };
    if (!kRooted || root == team.rank) {
      fold<E, kOp, E::kSize>(x.local(to.at), 0, bytes, x.size(), share_of<Scope>(), block);
    }
    return x.result();
  }

  // The parts of members that are not mapped come through both halves of the scratch memory, a
  // fragment at a time.
  bool members_mapped = true;
  WARPRAIL_ROLLED
  for (unsigned i = 0; i < x.size(); ++i) members_mapped &= x.view(i, from.at) != 0;
  const Address room = least(x.scratch(0), x.scratch(1));
  const u64 fragment = members_mapped ? mine.bytes : (2ull * team.scratch / x.size()) & ~15ull;
  // In a reduce-scatter in place, other members still read the start of the source. So the result
  // stays in this member's own part until the last round has ended.
  const Address result = !kScatter ? to.at + (mine.at - from.at) : in_place ? mine.at : to.at;
  const unsigned owner = kRooted ? static_cast<unsigned>(root) : x.me();
  WARPRAIL_ROLLED
  for (u64 done = 0; done < mine.bytes; done += fragment) {
    const u64 n = least(fragment, mine.bytes - done);
    const Address next = mine.at + done, spare = room + x.me() * fragment;
    WARPRAIL_ROLLED
    for (unsigned i = 1; i < x.size() && !members_mapped; ++i) {
      const unsigned member = x.above(i);
      if (x.view(member, next) == 0)
        x.move_by_proxy(true, member, next, room + member * fragment, n);
    }
    if (!x.complete()) return x.result();
    const auto operand = [&](unsigned member) {
      const u64 seen = x.view(member, next);
      return seen != 0 ? seen : x.local(room + member * fragment);
    };
    const u64 direct = x.view(owner, result + done), out = direct != 0 ? direct : x.local(spare);
    const u64 vectors = (next | out) % 16 == 0 ? n & ~15ull : 0;
    fold<E, kOp, 16>(out, 0, vectors, x.size(), share_of<Scope>(), operand);
    fold<E, kOp, E::kSize>(out, vectors, n, x.size(), share_of<Scope>(), operand);
    Scope::any(false);
    if constexpr (kRooted) {
      if (direct == 0) x.move_by_proxy(false, owner, result + done, spare, n);
    } else if constexpr (!kScatter) {
      WARPRAIL_ROLLED
      for (unsigned i = 1; i < x.size(); ++i) {
        x.move(false, x.above(i), result + done, result + done, n);
      }
    }
  }
  if (x.complete_and_sync() && kScatter) x.move(false, x.me(), to.at, result, bytes);
  return x.result();
}

}  // namespace detail
}  // namespace warprail

#endif
