// The collectives that only move data. `type` is the elements' part of the claim.
#ifndef WARPRAIL_DETAIL_DISTRIBUTE_CUH
#define WARPRAIL_DETAIL_DISTRIBUTE_CUH

#include <warprail/detail/exchange.cuh>

namespace warprail {
namespace detail {

/// A long one is dealt out in parts, which the members then pass to each other: so no member sends
/// or receives more than its length.
template <class Scope>
WARPRAIL_CALLED Status broadcast(const Context& ctx, const Team& team, void* dest,
                                 const void* source, u64 bytes, int root, u64 type) {
  Exchange<Scope> x(ctx, team);
  if (!x.enter()) return x.result();
  const bool is_root = root == team.rank;
  x.object(root < 0 || root >= team.size, WARPRAIL_WHY_ROOT);
  const Range to = x.operand(dest, bytes, WARPRAIL_WHY_DEST);
  const Range from = x.operand(source, is_root ? bytes : 0, WARPRAIL_WHY_SOURCE);
  x.object(to.at != from.at && to.meets(from), WARPRAIL_WHY_OVERLAP);
  x.claim(claim_of(WARPRAIL_CALL_BROADCAST, type, bytes, root), to.at);
  const unsigned brief = x.template if_short<kSpread>(bytes), first = static_cast<unsigned>(root);
  const Blocks blocks{from.at, brief, brief, first};
  if (!x.template meet_with<kSpread>(blocks)) return x.result();
  if (brief == bytes) {
    x.copy_short(to.at, x.template block_of<kSpread>(blocks, first), bytes);
    return x.result();
  }
  WARPRAIL_ROLLED
  for (unsigned stage = 0; stage < (x.size() > 2 ? 2 : 1); ++stage) {
    WARPRAIL_ROLLED
    for (unsigned i = stage; i < x.size() && is_root == (stage == 0); ++i) {
      const unsigned member = x.above(i), dealt = is_root ? i : x.below(first);
      if (stage == 1 && member == first) continue;
      const Range part = dealt == 0 ? to : to.part(dealt - 1, x.size() - 1);
      x.move(false, member, part.at, is_root ? from.at + (part.at - to.at) : part.at, part.bytes);
    }
    if (!x.conclude()) break;
  }
  return x.result();
}

template <class Scope>
WARPRAIL_CALLED Status fcollect(const Context& ctx, const Team& team, void* dest,
                                const void* source, u64 bytes, u64 type) {
  Exchange<Scope> x(ctx, team);
  if (!x.enter()) return x.result();
  const Range to = x.operand(dest, x.row(bytes), WARPRAIL_WHY_DEST);
  const Range from = x.operand(source, bytes, WARPRAIL_WHY_SOURCE);
  const Address own = to.at + x.me() * bytes;
  x.object(from.at != own && to.meets(from), WARPRAIL_WHY_OVERLAP);
  x.claim(claim_of(WARPRAIL_CALL_FCOLLECT, type, bytes), to.at);
  const unsigned brief = x.template if_short<kGather>(bytes);
  const Blocks blocks{from.at, brief, brief};
  if (!x.template meet_with<kGather>(blocks)) return x.result();
  if (brief == bytes) {
    x.template unpack<kGather>(to.at, blocks);
    return x.result();
  }
  WARPRAIL_ROLLED
  for (unsigned i = 1; i <= x.size(); ++i) x.move(false, x.above(i), own, from.at, bytes);
  x.conclude();
  return x.result();
}

/// The first meeting gathers the lengths, and the second agrees that dest holds their sum. The
/// third keeps the next collective from overwriting the lengths too soon.
template <class Scope>
WARPRAIL_CALLED Status collect(const Context& ctx, const Team& team, void* dest, const void* source,
                               u64 bytes, u64 type) {
  Exchange<Scope> x(ctx, team);
  if (!x.enter()) return x.result();
  const Range from = x.operand(source, bytes, WARPRAIL_WHY_SOURCE);
  u64* note = &state_of(ctx, team)->count;
  if (Scope::rank() == 0) store(note, bytes);
  Scope::any(false);
  const u64 claim = claim_of(WARPRAIL_CALL_COLLECT, type, 0);
  x.claim(claim);
  if (!x.template meet_with<kGather>({(number(note) - ctx.device_heap.base) | kDeviceBit, 8, 8})) {
    return x.result();
  }
  const u64 lengths = x.here(x.scratch());
  const auto length = [&](unsigned member) {
    return member == x.me() ? bytes : read<kFar, 8>(lengths + 8 * x.below(member)).low;
  };
  u64 total = 0, before = 0, longest = 0;
  WARPRAIL_ROLLED
  for (unsigned member = 0; member < x.size(); ++member) {
    const u64 its = length(member);
    if (member == x.me()) before = total;
    total += its;
    if (its > longest) longest = its;
  }
  const Range to = x.operand(dest, total, WARPRAIL_WHY_DEST);
  x.object(from.at != to.at + before && to.meets(from), WARPRAIL_WHY_OVERLAP);
  x.claim(claim, to.at);
  const Blocks blocks{from.at, x.template if_short<kGather>(longest), static_cast<unsigned>(bytes)};
  if (!x.template meet_with<kGather>(blocks)) return x.result();
  Address next = to.at;
  WARPRAIL_ROLLED
  for (unsigned i = 0; i < x.size(); ++i) {
    if (blocks.bytes == 0) {
      x.move(false, x.above(i + 1), to.at + before, from.at, bytes);
    } else {
      const u64 its = length(i);
      x.copy_short(next, x.template block_of<kGather>(blocks, i), its);
      next += its;
    }
  }
  x.conclude();
  return x.result();
}

template <class Scope>
WARPRAIL_CALLED Status alltoall(const Context& ctx, const Team& team, void* dest,
                                const void* source, u64 bytes, u64 type) {
  Exchange<Scope> x(ctx, team);
  if (!x.enter()) return x.result();
  const Range to = x.operand(dest, x.row(bytes), WARPRAIL_WHY_DEST);
  const Range from = x.operand(source, x.row(bytes), WARPRAIL_WHY_SOURCE);
  const bool in_place = to.at == from.at;
  x.object(!in_place && to.meets(from), WARPRAIL_WHY_OVERLAP);
  x.claim(claim_of(WARPRAIL_CALL_ALLTOALL, type, bytes), 2 * to.at + in_place);
  const unsigned brief = x.template if_short<kShuffle>(bytes);
  const Blocks blocks{from.at, brief, brief};
  if (!x.template meet_with<kShuffle>(blocks)) return x.result();
  if (brief == bytes) {
    x.template unpack<kShuffle>(to.at, blocks);
    return x.result();
  }
  WARPRAIL_ROLLED
  for (unsigned i = 1; i <= x.size(); ++i) {
    const unsigned member = x.above(i);
    const Range block{from.at + member * bytes, bytes};
    if (!x.trade(member, to.at + x.me() * bytes, block, in_place, x.scratch())) return x.result();
  }
  x.conclude();
  return x.result();
}

/// Each member first tells every other where its block goes and how long it should be. The second
/// meeting agrees that all lengths are as expected.
template <class Scope>
WARPRAIL_CALLED Status alltoallv(const Context& ctx, const Team& team, void* dest,
                                 const void* source, const size_t* dest_counts,
                                 const size_t* source_counts, u64 size, u64 type) {
  constexpr u64 kInPlace = 1ull << 63;
  Exchange<Scope> x(ctx, team);
  if (!x.enter()) return x.result();
  const auto length = [&](size_t count) { return least(bytes_of(count, size), kDeviceBit); };
  x.object(dest_counts == nullptr || source_counts == nullptr, WARPRAIL_WHY_NO_COUNTS);
  u64 taken = 0, given = 0, before = 0;
  bool in_place = dest == source;
  WARPRAIL_ROLLED
  for (unsigned member = 0; member < x.size() && !x.objects(); ++member) {
    if (member == x.me()) before = given;
    taken += length(dest_counts[member]);
    given += length(source_counts[member]);
    in_place &= taken == given;
  }
  const Range to = x.operand(dest, taken, WARPRAIL_WHY_DEST);
  const Range from = x.operand(source, given, WARPRAIL_WHY_SOURCE);
  x.object(!in_place && to.meets(from), WARPRAIL_WHY_OVERLAP);
  x.claim(claim_of(WARPRAIL_CALL_ALLTOALLV, type, 0));
  const auto terms = [&](u64 bytes) { return bytes | (in_place && bytes != 0 ? kInPlace : 0); };

  const Address table = x.scratch(1);
  Address next = to.at;
  WARPRAIL_ROLLED
  for (unsigned member = 0; member < x.size() && !x.objects(); ++member) {
    const u64 bytes = length(dest_counts[member]);
    WARPRAIL_ROLLED
    for (unsigned word = 0; word < 2 && member % Scope::size() == Scope::rank(); ++word) {
      x.post(member, table + 16 * x.me() + 8 * word, word == 0 ? next : terms(bytes));
    }
    next += bytes;
  }
  x.posted();
  WARPRAIL_ROLLED
  for (unsigned stage = 0; x.conclude() && stage < 2; ++stage) {
    if (stage == 0) {
      bool differs = false;
      WARPRAIL_ROLLED
      for (unsigned member = Scope::rank(); member < x.size(); member += Scope::size()) {
        const u64 expected = read<kFar, 8>(x.here(table + 16 * member + 8)).low;
        differs |= expected != terms(length(source_counts[member]));
      }
      x.object(Scope::any(differs), WARPRAIL_WHY_COUNTS);
      continue;
    }
    WARPRAIL_ROLLED
    for (unsigned i = 0; i < x.size(); ++i) {
      const unsigned member = x.above(i);
      // The lengths now come from the table, since the counts may lie in what is overwritten.
      const Bits entry = read<kFar, 16>(x.here(table + 16 * member));
      if (member == 0) before = 0;
      const Range block{from.at + before, entry.high & ~kInPlace};
      if (!x.trade(member, entry.low, block, in_place, x.scratch())) return x.result();
      before += block.bytes;
    }
  }
  return x.result();
}

}  // namespace detail
}  // namespace warprail

#endif
