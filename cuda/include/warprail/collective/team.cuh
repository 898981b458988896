// A team's members and memory, and call signatures.
#ifndef WARPRAIL_COLLECTIVE_TEAM_CUH
#define WARPRAIL_COLLECTIVE_TEAM_CUH

#include <warprail/collective/abi.h>

#include <warprail/detail/access.cuh>
#include <warprail/detail/check.cuh>
#include <warprail/detail/scope.cuh>

// Inlined whole, a dozen collectives would take minutes to compile. So these, unlike all other
// calls, share the code of their longer paths.
#if defined(__CUDACC_RDC__) && defined(__local_maxnreg__)
// Here a function is compiled apart from its kernel, whose launch bounds may allow no more.
#define WARPRAIL_CALLED __device__ __noinline__ __local_maxnreg__(64)
#elif defined(__CUDACC__)
#define WARPRAIL_CALLED __device__ __noinline__
#else
#define WARPRAIL_CALLED
#endif

namespace warprail {

/// A team, as one member's kernels see it. Pass it by value. Team{} is no team.
using Team = warprail_team;

namespace detail {

/// The greatest length that a call signature holds.
constexpr u64 kMaxSignedLength = (1ull << WARPRAIL_SIGNATURE_ROOT_SHIFT) - 1;

/// Packs a call signature, as abi.h lays it out. `type` holds the elements' and the reduction's
/// bits.
WARPRAIL_INLINE u64 make_signature(u64 call, u64 type, u64 bytes, int root = 0) {
  return call << WARPRAIL_SIGNATURE_CALL_SHIFT | type |
         static_cast<u64>(root & (WARPRAIL_MAX_PES - 1)) << WARPRAIL_SIGNATURE_ROOT_SHIFT |
         least(bytes, kMaxSignedLength);
}

WARPRAIL_INLINE unsigned call_of(u64 signature) {
  return static_cast<unsigned>(signature >> WARPRAIL_SIGNATURE_CALL_SHIFT);
}

WARPRAIL_INLINE unsigned root_of(u64 signature) {
  return static_cast<unsigned>(signature >> WARPRAIL_SIGNATURE_ROOT_SHIFT) & (WARPRAIL_MAX_PES - 1);
}

WARPRAIL_INLINE bool is_member(const Context& ctx, const Team& team) {
  return team.size > 0 && team.pe == ctx.my_pe;
}

/// Reads a word that the host set before the team was used, or that the group has stored since.
template <class T>
WARPRAIL_INLINE T load_settled(const T* at) {
#ifdef __CUDACC__
  __builtin_assume(__isGlobal(at));
#endif
  return *at;
}

/// A warprail_member.
struct Member {
  u64 heap, identity;

  /// Whether it is in this PE's P2P domain.
  WARPRAIL_INLINE bool mapped() const { return heap != 0; }
  WARPRAIL_INLINE int pe() const { return static_cast<int>(identity & 0xffff); }
  WARPRAIL_INLINE unsigned domain_start() const { return identity >> 16 & 0xffff; }
  WARPRAIL_INLINE unsigned domain_size() const { return identity >> 32 & 0xffff; }
  WARPRAIL_INLINE unsigned place() const { return static_cast<unsigned>(identity >> 48); }
};

/// A team, as this PE sees it.
struct TeamView {
  const Context& ctx;
  const Team& team;

  WARPRAIL_INLINE const Ring& ring() const { return ctx.ring; }
  WARPRAIL_INLINE unsigned me() const { return static_cast<unsigned>(team.rank); }
  WARPRAIL_INLINE unsigned size() const { return static_cast<unsigned>(team.size); }

  /// Whether this kernel may use the team's area: it is a member's, and is not stale.
  WARPRAIL_INLINE bool is_own() const { return !is_stale(ctx.ring) && is_member(ctx, team); }

  /// The members that many ranks above and below this one, around the team.
  WARPRAIL_INLINE unsigned above(unsigned by) const { return wrap(me() + by); }
  WARPRAIL_INLINE unsigned below(unsigned by) const { return wrap(me() + size() - by); }
  WARPRAIL_INLINE unsigned wrap(unsigned i) const { return i >= size() ? i - size() : i; }

  WARPRAIL_INLINE warprail_team_state* state() const {
    u64 offset = team.offset;
    derive_anew(offset);  // or a barrier would keep the address of each field in registers
    return reinterpret_cast<warprail_team_state*>(ctx.device_heap.base + offset);
  }

  WARPRAIL_INLINE warprail_team_host_state* host_state() const {
    return reinterpret_cast<warprail_team_host_state*>(ctx.host_heap.base +
                                                       load_settled(&state()->host));
  }

  /// The part of the team's device area, or of its host area, whose offset a field of state()
  /// gives.
  WARPRAIL_INLINE u64 part(const unsigned& at) const { return to_u64(state()) + load_settled(&at); }
  WARPRAIL_INLINE u64 host_part(const unsigned& at) const {
    return to_u64(host_state()) + load_settled(&at);
  }

  WARPRAIL_INLINE Member member(unsigned rank) const {
    const warprail_member* entry = reinterpret_cast<const warprail_member*>(state() + 1) + rank;
    return {load_settled(&entry->heap), load_settled(&entry->identity)};
  }

  /// Where a mapped member has what lies at that place of this PE's device heap.
  WARPRAIL_INLINE u64 view(Member other, u64 own) const {
    return other.heap + (own - ctx.device_heap.base);
  }

  WARPRAIL_INLINE Address in_host_heap(const void* pointer) const {
    return to_u64(pointer) - ctx.host_heap.base;
  }

  /// The rank at that index of the state's `order`.
  WARPRAIL_INLINE unsigned ordered(unsigned index) const {
    return load_settled(reinterpret_cast<const unsigned short*>(part(state()->order_at)) + index);
  }

  /// One of the team's two lists of offsets, by its number in warprail_blocks.
  WARPRAIL_INLINE u64* list(int number) const {
    return reinterpret_cast<u64*>(part(state()->lists_at)) + (number - 1) * (size() + 1);
  }

  /// Whether this PE's whole domain is on its GPU.
  WARPRAIL_INLINE bool is_on_one_gpu() const { return load_settled(&state()->one_gpu) != 0; }

  /// Makes what the group has written before its last barrier visible to the mapped members, by the
  /// time that they see this thread's next store.
  WARPRAIL_INLINE void release_to_domain() const { release_to_domain(is_on_one_gpu()); }
  static WARPRAIL_INLINE void release_to_domain(bool one_gpu) {
    if (one_gpu) {
      fence_device();
    } else {
      fence();
    }
  }
};

}  // namespace detail
}  // namespace warprail

#endif
