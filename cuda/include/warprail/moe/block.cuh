// What a block's threads do together. Under a host compiler a block is one thread.
#ifndef WARPRAIL_MOE_BLOCK_CUH
#define WARPRAIL_MOE_BLOCK_CUH

#include <warprail/moe/exchange.cuh>

#ifdef __CUDACC__
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_scan.cuh>
#endif

namespace warprail {
namespace moe {
namespace detail {

/// The plan is made a tile at a time, of at most this many tokens and routes.
constexpr int kTileTokens = 128, kTileRoutes = 1024;
/// The plan counts tokens in bins: one for each expert, then one for each PE. The last bin takes
/// what is not to be counted.
constexpr int kBins = 2 * kMaxExperts + 1;

WARPRAIL_INLINE int lesser(int a, int b) { return a < b ? a : b; }

#ifdef __CUDACC__

constexpr int kLanes = 32;

template <int kThreads>
using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
template <int kThreads, int kItems>
using Histogram = cub::BlockHistogram<int, kThreads, kItems, kBins, cub::BLOCK_HISTO_ATOMIC>;

WARPRAIL_INLINE bool any_thread(bool mine) { return __syncthreads_or(mine); }
WARPRAIL_INLINE void fence() { __threadfence(); }
WARPRAIL_INLINE int popcount(unsigned bits) { return __popc(bits); }
WARPRAIL_INLINE unsigned set_bits(unsigned* word, unsigned bits) { return atomicOr(word, bits); }
WARPRAIL_INLINE unsigned increment(unsigned* word) { return atomicAdd(word, 1); }

/// The greatest value in each aligned group of kGroup lanes, all of which call.
template <int kGroup>
WARPRAIL_INLINE float group_max(float value) {
  const unsigned group = (~0u >> (32 - kGroup)) << (threadIdx.x % 32 / kGroup * kGroup);
  WARPRAIL_UNROLLED
  for (int step = kGroup / 2; step > 0; step /= 2) {
    value = fmaxf(value, __shfl_xor_sync(group, value, step));
  }
  return value;
}

/// Has all lanes of a warp call use(value) for each of up to 32 values for which wanted(value)
/// holds.
template <class Wanted, class Use>
WARPRAIL_INLINE void for_each_wanted(const int* values, int n, Wanted wanted, Use use) {
  const int lane = threadIdx.x % 32, mine = values[lesser(lane, n - 1)];
  WARPRAIL_ROLLED
  for (unsigned left = __ballot_sync(~0u, lane < n && wanted(mine)); left != 0; left &= left - 1) {
    use(__shfl_sync(~0u, mine, __ffs(left) - 1));
  }
}

#else

constexpr int kLanes = 1;

template <int kThreads>
struct Scan {
  struct TempStorage {};
  explicit Scan(TempStorage&) {}
  template <int kItems>
  void ExclusiveSum(int (&in)[kItems], int (&out)[kItems], int& total) {
    total = 0;
    for (int i = 0; i < kItems; ++i) total += in[i], out[i] = total - in[i];
  }
};

template <int kThreads, int kItems>
struct Histogram {
  struct TempStorage {};
  explicit Histogram(TempStorage&) {}
  void Composite(int (&items)[kItems], int* bins) {
    for (int item : items) ++bins[item];
  }
};

inline bool any_thread(bool mine) { return mine; }
inline void fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline int popcount(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned set_bits(unsigned* word, unsigned bits) {
  return __atomic_fetch_or(word, bits, __ATOMIC_RELAXED);
}
inline unsigned increment(unsigned* word) { return __atomic_fetch_add(word, 1, __ATOMIC_ACQ_REL); }
template <int kGroup>
float group_max(float value) {
  return value;
}
template <class Wanted, class Use>
void for_each_wanted(const int* values, int n, Wanted wanted, Use use) {
  for (int i = 0; i < n; ++i) {
    if (wanted(values[i])) use(values[i]);
  }
}

#endif

}  // namespace detail

/// A block's working memory, of about 41 KiB. Declare one __shared__ for all four halves. Between
/// them it may be put to other uses, after a __syncthreads().
template <int kThreads>
struct Scratch {
  static_assert(kThreads % detail::kLanes == 0 && kThreads >= detail::kLanes, "use whole warps");
  static constexpr int kRoutes = (detail::kTileRoutes + kThreads - 1) / kThreads;  // for a thread
  static constexpr int kExperts = (kMaxExperts + kThreads - 1) / kThreads;

  union {
    struct {
      unsigned members[detail::kBins][detail::kTileTokens / 32];  // a bit for each token of a tile
      int totals[detail::kBins];                                  // over the earlier tiles
    } plan;
    struct {
      int bases[kMaxExperts + 1];   // by local expert, then by source
      int firsts[kMaxExperts + 1];  // for each source, the slots of the earlier ones
    } arrivals;
    const unsigned char* outputs[kMaxExperts];  // where each expert's rows for this PE begin
  };
  typename detail::Scan<kThreads>::TempStorage scan;
  typename detail::Histogram<kThreads, 2 * kRoutes>::TempStorage histogram;
};

namespace detail {

/// Stores the exclusive prefix sums of n values, and then their total. `sums` may be `values`. It
/// starts and ends with a barrier.
template <int kThreads>
WARPRAIL_INLINE void exclusive_sum(Scratch<kThreads>& scratch, const int* values, int* sums,
                                   int n) {
  constexpr int kItems = Scratch<kThreads>::kExperts;
  const int first = threadIdx.x * kItems;
  int items[kItems], before[kItems], total;
  __syncthreads();
  WARPRAIL_UNROLLED
  for (int i = 0; i < kItems; ++i) items[i] = first + i < n ? values[first + i] : 0;
  Scan<kThreads>(scratch.scan).ExclusiveSum(items, before, total);
  WARPRAIL_UNROLLED
  for (int i = 0; i < kItems; ++i) {
    if (first + i < n) sums[first + i] = before[i];
  }
  if (threadIdx.x == 0) sums[n] = total;
  __syncthreads();
}

struct alignas(16) Vector {
  unsigned words[4];
};

/// The vectors that a lane has in flight, and so those that a warp copies at a time.
constexpr int kDepth = 8, kChunk = kDepth * kLanes;

/// One lane's part of a chunk of a row of that many vectors.
class Chunk {
 public:
  WARPRAIL_INLINE Chunk(const unsigned char* row, int chunk, int vectors)
      : first_(chunk * kChunk + threadIdx.x % kLanes), end_(vectors) {
    WARPRAIL_UNROLLED
    for (int i = 0; i < kDepth; ++i) {
      const int at = first_ + i * kLanes;
      held_[i] = at < end_ ? reinterpret_cast<const Vector*>(row)[at] : Vector{};
    }
  }

  WARPRAIL_INLINE void store(unsigned char* row) const {
    WARPRAIL_UNROLLED
    for (int i = 0; i < kDepth; ++i) {
      const int at = first_ + i * kLanes;
      if (at < end_) reinterpret_cast<Vector*>(row)[at] = held_[i];
    }
  }

  static WARPRAIL_INLINE int in(int vectors) { return (vectors + kChunk - 1) / kChunk; }

 private:
  int first_, end_;
  Vector held_[kDepth];
};

}  // namespace detail
}  // namespace moe
}  // namespace warprail

#endif
