// The groups of threads that can make one call together.
#ifndef WARPRAIL_DETAIL_SCOPE_CUH
#define WARPRAIL_DETAIL_SCOPE_CUH

#include <warprail/detail/error.cuh>

namespace warprail {
namespace detail {

// A scope's put of up to kMaxCopied bytes is never left for the proxy to read from a heap. kDepth
// is how many vectors each thread has in flight in a copy. any() is also a barrier that orders the
// threads' memory accesses.

struct Thread {
  static constexpr u64 kMaxCopied = 120;
  static constexpr unsigned kDepth = 4;
  static WARPRAIL_INLINE unsigned size() { return 1; }
  static WARPRAIL_INLINE unsigned rank() { return 0; }
  static WARPRAIL_INLINE bool any(bool mine) { return mine; }
};

template <class Scope>
constexpr bool kIsThread = Scope::kMaxCopied == Thread::kMaxCopied;

constexpr u64 kBlockMaxCopied = 8192;

template <class Scope>
constexpr bool kIsBlock = Scope::kMaxCopied == kBlockMaxCopied;

#ifdef __CUDACC__

struct Block {
  static constexpr u64 kMaxCopied = kBlockMaxCopied;
  static constexpr unsigned kDepth = 6;
  static WARPRAIL_INLINE unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static WARPRAIL_INLINE unsigned rank() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  }
  static WARPRAIL_INLINE bool any(bool mine) { return __syncthreads_or(mine); }
};

struct Warp {
  static constexpr u64 kMaxCopied = 2048;
  static constexpr unsigned kDepth = 4;
  /// Under 32 in the last warp of a block whose size is not a multiple of 32.
  static WARPRAIL_INLINE unsigned size() {
    return min(32u, Block::size() - (Block::rank() & ~31u));
  }
  static WARPRAIL_INLINE unsigned rank() { return Block::rank() % 32; }
  static WARPRAIL_INLINE bool any(bool mine) {
    const unsigned lanes = ~0u >> (32 - size());
    __syncwarp(lanes);
    return __any_sync(lanes, mine);
  }
};

#endif

/// A barrier that gives every thread of the group the most severe status that any of them has.
template <class Scope>
WARPRAIL_INLINE Status group_status(Status mine) {
  if (!Scope::any(mine != WARPRAIL_OK)) return WARPRAIL_OK;
  Status worst = WARPRAIL_FAILED;
  while (!Scope::any(mine == worst)) --worst;
  return worst;
}

template <>
WARPRAIL_INLINE Status group_status<Thread>(Status mine) {
  return mine;
}

/// One thread's part in a group's work: items rank, rank + size, and so on.
struct Share {
  unsigned rank, size;
};

template <class Scope>
WARPRAIL_INLINE Share share_of() {
  return {Scope::rank(), Scope::size()};
}

/// A thread's part in filling dest. If dest is on the stack, each thread has its own, and fills all
/// of it.
template <class Scope>
WARPRAIL_INLINE Share share_of([[maybe_unused]] const void* dest) {
#ifdef __CUDACC__
  if (__isLocal(dest)) return {0, 1};
#endif
  return share_of<Scope>();
}

}  // namespace detail
}  // namespace warprail

#endif
