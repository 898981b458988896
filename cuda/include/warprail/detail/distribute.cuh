// The collectives that only move data. `type` is the elements' part of the call signature.
#ifndef WARPRAIL_DETAIL_DISTRIBUTE_CUH
#define WARPRAIL_DETAIL_DISTRIBUTE_CUH

#include <warprail/detail/collective.cuh>

namespace warprail {
namespace detail {

/// A long broadcast is a scatter and then an all-gather: the root sends each member one part, which
/// that member passes to the others. So no member sends or receives more than the broadcast's
/// length.
template <class Scope>
WARPRAIL_CALLED Status broadcast(const Context& ctx, const Team& team, void* dest,
                                 const void* source, u64 bytes, int root, u64 type) {
  Collective<Scope> x(ctx, team);
  if (!x.enter()) return x.result();
  const bool is_root = root == team.rank;
  x.reject_if(root < 0 || root >= team.size, WARPRAIL_REJECT_ROOT);
  const Range to = x.operand(dest, bytes, WARPRAIL_REJECT_DEST);
  const Range from = x.operand(source, is_root ? bytes : 0, WARPRAIL_REJECT_SOURCE);
  x.reject_if(to.at != from.at && to.overlaps(from), WARPRAIL_REJECT_OVERLAP);
  x.set_signature(make_signature(WARPRAIL_CALL_BROADCAST, type, bytes, root), to.at);
  const unsigned eager = x.template eager_bytes<kFromRoot>(bytes),
                 first = static_cast<unsigned>(root);
  const EagerBlocks blocks{from.at, eager, eager, first};
  if (!x.template run_eager_round<kFromRoot>(blocks)) return x.result();
  if (eager == bytes) {
    x.copy_eager(to.at, x.template block_of<kFromRoot>(blocks, first), bytes);
    return x.result();
  }
  WARPRAIL_ROLLED
  for (unsigned stage = 0; stage < (x.size() > 2 ? 2 : 1); ++stage) {
    WARPRAIL_ROLLED
    for (unsigned i = stage; i < x.size() && is_root == (stage == 0); ++i) {
      const unsigned member = x.above(i), nth_part = is_root ? i : x.below(first);
      if (stage == 1 && member == first) continue;
      const Range part = nth_part == 0 ? to : to.part(nth_part - 1, x.size() - 1);
      x.move(false, member, part.at, is_root ? from.at + (part.at - to.at) : part.at, part.bytes);
    }
    if (!x.complete_and_sync()) break;
  }
  return x.result();
}

template <class Scope>
WARPRAIL_CALLED Status fcollect(const Context& ctx, const Team& team, void* dest,
                                const void* source, u64 bytes, u64 type) {
  Collective<Scope> x(ctx, team);
  if (!x.enter()) return x.result();
  const Range to = x.operand(dest, x.row(bytes), WARPRAIL_REJECT_DEST);
  const Range from = x.operand(source, bytes, WARPRAIL_REJECT_SOURCE);
  const Address own = to.at + x.me() * bytes;
  x.reject_if(from.at != own && to.overlaps(from), WARPRAIL_REJECT_OVERLAP);
  x.set_signature(make_signature(WARPRAIL_CALL_FCOLLECT, type, bytes), to.at);
  const unsigned eager = x.template eager_bytes<kGather>(bytes);
  const EagerBlocks blocks{from.at, eager, eager};
  if (!x.template run_eager_round<kGather>(blocks)) return x.result();
  if (eager == bytes) {
    x.template unpack<kGather>(to.at, blocks);
    return x.result();
  }
  WARPRAIL_ROLLED
  for (unsigned i = 1; i <= x.size(); ++i) x.move(false, x.above(i), own, from.at, bytes);
  x.complete_and_sync();
  return x.result();
}

/// The first sync round gathers the lengths, and the second agrees that dest holds their sum. The
/// third keeps the next collective from overwriting the lengths too soon.
template <class Scope>
WARPRAIL_CALLED Status collect(const Context& ctx, const Team& team, void* dest, const void* source,
                               u64 bytes, u64 type) {
  Collective<Scope> x(ctx, team);
  if (!x.enter()) return x.result();
  const Range from = x.operand(source, bytes, WARPRAIL_REJECT_SOURCE);
  u64* own_length = &state_of(ctx, team)->count;
  if (Scope::rank() == 0) store(own_length, bytes);
  Scope::any(false);
  const u64 signature = make_signature(WARPRAIL_CALL_COLLECT, type, 0);
  x.set_signature(signature);
  if (!x.template run_eager_round<kGather>({in_device_heap(ctx, own_length), 8, 8})) {
    return x.result();
  }
  const u64 lengths = x.local(x.scratch());
  const auto length = [&](unsigned member) {
    return member == x.me() ? bytes : read<kHeapSide, 8>(lengths + 8 * x.below(member)).low;
  };
  u64 total = 0, before = 0, longest = 0;
  WARPRAIL_ROLLED
  for (unsigned member = 0; member < x.size(); ++member) {
    const u64 its = length(member);
    if (member == x.me()) before = total;
    total += its;
    if (its > longest) longest = its;
  }
  const Range to = x.operand(dest, total, WARPRAIL_REJECT_DEST);
  x.reject_if(from.at != to.at + before && to.overlaps(from), WARPRAIL_REJECT_OVERLAP);
  x.set_signature(signature, to.at);
  const EagerBlocks blocks{from.at, x.template eager_bytes<kGather>(longest),
                           static_cast<unsigned>(bytes)};
  if (!x.template run_eager_round<kGather>(blocks)) return x.result();
  Address next = to.at;
  WARPRAIL_ROLLED
  for (unsigned i = 0; i < x.size(); ++i) {
    if (blocks.bytes == 0) {
      x.move(false, x.above(i + 1), to.at + before, from.at, bytes);
    } else {
      const u64 its = length(i);
      x.copy_eager(next, x.template block_of<kGather>(blocks, i), its);
      next += its;
    }
  }
  x.complete_and_sync();
  return x.result();
}

template <class Scope>
WARPRAIL_CALLED Status alltoall(const Context& ctx, const Team& team, void* dest,
                                const void* source, u64 bytes, u64 type) {
  Collective<Scope> x(ctx, team);
  if (!x.enter()) return x.result();
  const Range to = x.operand(dest, x.row(bytes), WARPRAIL_REJECT_DEST);
  const Range from = x.operand(source, x.row(bytes), WARPRAIL_REJECT_SOURCE);
  const bool in_place = to.at == from.at;
  x.reject_if(!in_place && to.overlaps(from), WARPRAIL_REJECT_OVERLAP);
  x.set_signature(make_signature(WARPRAIL_CALL_ALLTOALL, type, bytes), 2 * to.at + in_place);
  const unsigned eager = x.template eager_bytes<kAllToAll>(bytes);
  const EagerBlocks blocks{from.at, eager, eager};
  if (!x.template run_eager_round<kAllToAll>(blocks)) return x.result();
  if (eager == bytes) {
    x.template unpack<kAllToAll>(to.at, blocks);
    return x.result();
  }
  WARPRAIL_ROLLED
  for (unsigned i = 1; i <= x.size(); ++i) {
    const unsigned member = x.above(i);
    const Range block{from.at + member * bytes, bytes};
    if (!x.send_or_swap(member, to.at + x.me() * bytes, block, in_place, x.scratch()))
      return x.result();
  }
  x.complete_and_sync();
  return x.result();
}

/// Each member first tells every other where its block goes and how long it should be, in a table
/// in scratch memory. The second sync round agrees that all lengths are as expected, and the third
/// that all blocks have arrived.
template <class Scope>
WARPRAIL_CALLED Status alltoallv(const Context& ctx, const Team& team, void* dest,
                                 const void* source, const size_t* dest_counts,
                                 const size_t* source_counts, u64 size, u64 type) {
  constexpr u64 kInPlace = 1ull << 63;
  Collective<Scope> x(ctx, team);
  if (!x.enter()) return x.result();
  const auto length = [&](size_t count) { return least(bytes_of(count, size), kDeviceBit); };
  x.reject_if(dest_counts == nullptr || source_counts == nullptr, WARPRAIL_REJECT_NO_COUNTS);
  u64 received = 0, sent = 0, before = 0;
  bool in_place = dest == source;
  WARPRAIL_ROLLED
  for (unsigned member = 0; member < x.size() && !x.rejects(); ++member) {
    if (member == x.me()) before = sent;
    received += length(dest_counts[member]);
    sent += length(source_counts[member]);
    in_place &= received == sent;
  }
  const Range to = x.operand(dest, received, WARPRAIL_REJECT_DEST);
  const Range from = x.operand(source, sent, WARPRAIL_REJECT_SOURCE);
  x.reject_if(!in_place && to.overlaps(from), WARPRAIL_REJECT_OVERLAP);
  x.set_signature(make_signature(WARPRAIL_CALL_ALLTOALLV, type, 0));
  const auto announced = [&](u64 bytes) { return bytes | (in_place && bytes != 0 ? kInPlace : 0); };

  const Address table = x.scratch(1);
  Address next = to.at;
  WARPRAIL_ROLLED
  for (unsigned member = 0; member < x.size() && !x.rejects(); ++member) {
    const u64 bytes = length(dest_counts[member]);
    WARPRAIL_ROLLED
    for (unsigned word = 0; word < 2 && member % Scope::size() == Scope::rank(); ++word) {
      x.post_word(member, table + 16 * x.me() + 8 * word, word == 0 ? next : announced(bytes));
    }
    next += bytes;
  }
  x.mark_posted_words();
  WARPRAIL_ROLLED
  for (unsigned stage = 0; x.complete_and_sync() && stage < 2; ++stage) {
    if (stage == 0) {
      bool differs = false;
      WARPRAIL_ROLLED
      for (unsigned member = Scope::rank(); member < x.size(); member += Scope::size()) {
        const u64 expected = read<kHeapSide, 8>(x.local(table + 16 * member + 8)).low;
        differs |= expected != announced(length(source_counts[member]));
      }
      x.reject_if(Scope::any(differs), WARPRAIL_REJECT_COUNTS);
      continue;
    }
    WARPRAIL_ROLLED
    for (unsigned i = 0; i < x.size(); ++i) {
      const unsigned member = x.above(i);
      // The lengths now come from the table, since the counts may lie in what is overwritten.
      const Bits entry = read<kHeapSide, 16>(x.local(table + 16 * member));
      if (member == 0) before = 0;
      const Range block{from.at + before, entry.high & ~kInPlace};
      if (!x.send_or_swap(member, entry.low, block, in_place, x.scratch())) return x.result();
      before += block.bytes;
    }
  }
  return x.result();
}

}  // namespace detail
}  // namespace warprail

#endif
