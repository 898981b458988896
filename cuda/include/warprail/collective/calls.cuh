// The collectives of a program's kernels: each checks its arguments, and describes its blocks.
// `type` is the elements' part of the call signature.
#ifndef WARPRAIL_COLLECTIVE_CALLS_CUH
#define WARPRAIL_COLLECTIVE_CALLS_CUH

#include <warprail/collective/run.cuh>

namespace warprail {
namespace detail {

/// Builds a Call. The first reason to reject it is kept.
class CallBuilder {
 public:
  WARPRAIL_INLINE CallBuilder(const Context& ctx, const Team& team, u64 signature, u64 longest)
      : ctx_(ctx), team_(team) {
    call.signature = signature;
    call.longest = longest;
  }

  Call call{};

  WARPRAIL_INLINE void reject_if(bool condition, int reason) {
    if (WARPRAIL_RARELY(condition && call.rejection == 0)) call.rejection = reason;
  }

  WARPRAIL_INLINE void check_root(int root) {
    reject_if(root < 0 || root >= team_.size, WARPRAIL_REJECT_ROOT);
  }

  /// Checks that an operand is aligned global memory, and does not run past a heap's extent.
  WARPRAIL_INLINE Range operand(const void* pointer, u64 bytes, int reason, u64 alignment = 1) {
    bool bad = bytes > kMaxSignedLength || to_u64(pointer) % alignment != 0 ||
               is_unusable(ctx_, pointer, bytes);
#ifdef __CUDACC__
    bad |= !__isGlobal(pointer);
#endif
    reject_if(bytes != 0 && bad, reason);
    return {to_u64(pointer), bytes};
  }

  /// Rejects operands that overlap, unless they are in place.
  WARPRAIL_INLINE void check_apart(Range dest, Range source, bool in_place) {
    reject_if(!in_place && dest.overlaps(source), WARPRAIL_REJECT_OVERLAP);
  }

  /// The bytes of a block for each member, or a length that is rejected.
  WARPRAIL_INLINE u64 row(u64 bytes) const { return least(bytes, kDeviceBit) * team_.size; }

 private:
  const Context& ctx_;
  const Team& team_;
};

/// One block for all members, or for only one.
WARPRAIL_INLINE Blocks one_block(Range range, int only = -1) {
  return {range.at, 0, range.bytes, only, 0};
}

WARPRAIL_INLINE Blocks block_each(u64 base, u64 bytes) { return {base, bytes, bytes, -1, 0}; }
WARPRAIL_INLINE Blocks listed_blocks(u64 base, int list) { return {base, 0, 0, -1, list}; }

template <class Scope>
WARPRAIL_INLINE Status broadcast(const Context& ctx, const Team& team, void* dest,
                                 const void* source, u64 bytes, int root, u64 type) {
  CallBuilder b(ctx, team, make_signature(WARPRAIL_CALL_BROADCAST, type, bytes, root), bytes);
  b.check_root(root);
  const Range to = b.operand(dest, bytes, WARPRAIL_REJECT_DEST);
  const Range from = b.operand(source, root == team.rank ? bytes : 0, WARPRAIL_REJECT_SOURCE);
  b.check_apart(to, from, to.at == from.at);
  // A member that sends nothing need not look at every other.
  b.call.sent = one_block(from, root == team.rank ? -1 : 0);
  b.call.received = one_block(to, root & (WARPRAIL_MAX_PES - 1));
  return run<Scope, kMoves>(ctx, team, b.call);
}

template <class Scope>
WARPRAIL_INLINE Status fcollect(const Context& ctx, const Team& team, void* dest,
                                const void* source, u64 bytes, u64 type) {
  CallBuilder b(ctx, team, make_signature(WARPRAIL_CALL_FCOLLECT, type, bytes), bytes);
  const Range to = b.operand(dest, b.row(bytes), WARPRAIL_REJECT_DEST);
  const Range from = b.operand(source, bytes, WARPRAIL_REJECT_SOURCE);
  b.check_apart(to, from, from.at == to.at + team.rank * bytes);
  b.call.sent = one_block(from);
  b.call.received = block_each(to.at, bytes);
  return run<Scope, kMoves>(ctx, team, b.call);
}

template <class Scope>
WARPRAIL_INLINE Status alltoall(const Context& ctx, const Team& team, void* dest,
                                const void* source, u64 bytes, u64 type) {
  CallBuilder b(ctx, team, make_signature(WARPRAIL_CALL_ALLTOALL, type, bytes), bytes);
  const Range to = b.operand(dest, b.row(bytes), WARPRAIL_REJECT_DEST);
  const Range from = b.operand(source, b.row(bytes), WARPRAIL_REJECT_SOURCE);
  b.call.overwrites = to.at == from.at;
  b.check_apart(to, from, to.at == from.at);
  b.call.sent = block_each(from.at, bytes);
  b.call.received = block_each(to.at, bytes);
  return run<Scope, kMoves>(ctx, team, b.call);
}

template <class Scope, class T, unsigned kOp, u64 kCall>
WARPRAIL_INLINE Status reduce(const Context& ctx, const Team& team, T* dest, const T* source,
                              u64 count, int root = 0) {
  using E = Element<T>;
  static_assert(E::kClass != WARPRAIL_CLASS_BYTES, "a reduction needs a type of number");
  static_assert(
      E::kClass < WARPRAIL_CLASS_FLOAT || kOp <= WARPRAIL_REDUCE_MAX || kOp == WARPRAIL_REDUCE_AVG,
      "the bitwise reductions need integers");
  constexpr bool kScatter = kCall == WARPRAIL_CALL_REDUCE_SCATTER;
  constexpr bool kRooted = kCall == WARPRAIL_CALL_REDUCE_ROOT;
  constexpr u64 kType = kTypeSignature<T> | u64{kOp} << WARPRAIL_SIGNATURE_REDUCTION_SHIFT;
  const u64 bytes = bytes_of(count, E::kSize), kept = kRooted && root != team.rank ? 0 : bytes;
  CallBuilder b(ctx, team, make_signature(kCall, kType, bytes, root), bytes);
  b.check_root(root);
  const Range to = b.operand(dest, kept, WARPRAIL_REJECT_DEST, E::kSize);
  const Range from =
      b.operand(source, kScatter ? b.row(bytes) : bytes, WARPRAIL_REJECT_SOURCE, E::kSize);
  b.check_apart(to, from, to.at == from.at || (kScatter && to.at == from.at + team.rank * bytes));
  b.call.overwrites = kScatter && to.at == from.at && team.rank != 0;
  b.call.sent = kScatter ? block_each(from.at, bytes)
                         : one_block(from, kRooted ? root & (WARPRAIL_MAX_PES - 1) : -1);
  b.call.received = one_block(to);
  return run<Scope, kReducesKnown>(ctx, team, b.call);
}

/// Whether the group may write the team's area. If not, run() says why.
WARPRAIL_INLINE bool is_live(const TeamView& view) {
  return view.is_own() && load(&view.state()->serial) == view.team.serial;
}

/// Makes a list of offsets of the lengths that follow its first word. Gives the longest.
WARPRAIL_INLINE u64 add_up(u64* list, unsigned n) {
  u64 longest = list[0] = 0;
  WARPRAIL_ROLLED
  for (unsigned i = 1; i <= n; ++i) {
    longest = list[i] > longest ? list[i] : longest;
    list[i] += list[i - 1];
  }
  return longest;
}

/// A first call gathers the members' lengths.
template <class Scope>
WARPRAIL_CALLED Status collect(const Context& ctx, const Team& team, void* dest, const void* source,
                               u64 bytes, u64 type) {
  const TeamView view{ctx, team};
  CallBuilder b(ctx, team, make_signature(WARPRAIL_CALL_COLLECT, type, 0), 8);
  if (Scope::any(!is_live(view))) return run_shared<Scope, kMoves>(view, b.call);
  const Range from = b.operand(source, bytes, WARPRAIL_REJECT_SOURCE);
  u64 *length = &view.state()->counts.value, *list = view.list(2);
  if (Scope::rank() == 0) *length = bytes;
  b.call.sent = one_block({to_u64(length), 8});
  b.call.received = block_each(to_u64(list + 1), 8);
  if (const Status status = run_shared<Scope, kMoves>(view, b.call)) return status;

  if (Scope::rank() == 0) *length = add_up(list, view.size());
  Scope::any(false);
  const Range to = b.operand(dest, list[view.size()], WARPRAIL_REJECT_DEST);
  b.check_apart(to, from, from.at == to.at + list[view.me()]);
  b.call.longest = *length;
  b.call.sent = one_block(from);
  b.call.received = listed_blocks(to.at, 2);
  return run_shared<Scope, kMoves>(view, b.call);
}

/// A hash of the length that one member sends another.
WARPRAIL_INLINE u64 hash_of_length(unsigned from, unsigned to, u64 bytes) {
  u64 hash = bytes ^ u64 { from } << 52 ^ u64 { to } << 40;
  for (int i = 0; i < 2; ++i) hash = (hash ^ hash >> 31) * WARPRAIL_INLINE_HASH_FACTOR;
  return hash ^ hash >> 31;
}

/// Sets what an ALLTOALLV has learnt from its COUNTS.
WARPRAIL_INLINE void apply_counts(const TeamView& view, Call& call) {
  const warprail_slot counts = load_slot(&view.state()->counts);
  call.longest = counts.value;
  if (counts.header != 0) call.rejection = WARPRAIL_REJECT_COUNTS;
}

/// A first call finds the longest block, and whether the members' counts match: each adds a hash of
/// every length that it sends, and takes away that of every length that it expects.
template <class Scope>
WARPRAIL_CALLED Status alltoallv(const Context& ctx, const Team& team, void* dest,
                                 const void* source, const size_t* dest_counts,
                                 const size_t* source_counts, u64 size, u64 type) {
  constexpr u64 kSumMax = u64{WARPRAIL_REDUCE_SUM_MAX} << WARPRAIL_SIGNATURE_REDUCTION_SHIFT;
  const TeamView view{ctx, team};
  CallBuilder b(ctx, team, make_signature(WARPRAIL_CALL_COUNTS, kSumMax, 0), 16);
  if (Scope::any(!is_live(view))) return run_shared<Scope, kReduces>(view, b.call);
  b.reject_if(dest_counts == nullptr || source_counts == nullptr, WARPRAIL_REJECT_NO_COUNTS);
  const unsigned n = b.call.rejection == 0 ? view.size() : 0;
  u64 *sent = view.list(1), *received = view.list(2);
  bool unequal = false;
  if (Scope::rank() == 0) {
    u64 balance = 0;
    WARPRAIL_ROLLED
    for (unsigned i = 0; i < n; ++i) {
      sent[i + 1] = least(bytes_of(source_counts[i], size), kDeviceBit);
      received[i + 1] = least(bytes_of(dest_counts[i], size), kDeviceBit);
      unequal |= sent[i + 1] != received[i + 1];
      balance += hash_of_length(view.me(), i, sent[i + 1]);
      balance -= hash_of_length(i, view.me(), received[i + 1]);
    }
    add_up(received, n);
    view.state()->counts = {balance, add_up(sent, n)};
  }
  const bool in_place = !Scope::any(unequal) && dest == source;
  const Range to = b.operand(dest, received[n], WARPRAIL_REJECT_DEST);
  const Range from = b.operand(source, sent[n], WARPRAIL_REJECT_SOURCE);
  b.check_apart(to, from, in_place);
  b.call.sent = b.call.received = one_block({to_u64(&view.state()->counts), 16});
  if (const Status status = run_shared<Scope, kReduces>(view, b.call)) return status;

  apply_counts(view, b.call);
  b.call.signature = make_signature(WARPRAIL_CALL_ALLTOALLV, type, 0);
  b.call.overwrites = in_place;
  b.call.sent = listed_blocks(from.at, 1);
  b.call.received = listed_blocks(to.at, 2);
  return run_shared<Scope, kMoves>(view, b.call);
}

}  // namespace detail
}  // namespace warprail

#endif
