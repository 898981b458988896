// The atomics, clock and lane grouping that the ring is written in. Under a host compiler they
// are the CPU's, and each thread is a warp of one lane.
#ifndef WARPRAIL_DETAIL_MACHINE_CUH
#define WARPRAIL_DETAIL_MACHINE_CUH

#include <warprail/abi.h>

#ifdef __CUDACC__
// Everything is inlined: a call would cost the caller's kernel some 20 registers.
#define WARPRAIL_INLINE __device__ __forceinline__
#define WARPRAIL_UNROLLED _Pragma("unroll")
// Keeps a loop from costing the caller's kernel registers.
#define WARPRAIL_ROLLED _Pragma("unroll 1")
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "warprail needs compute capability 7.0 or later"
#endif
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1204
#error "warprail needs CUDA 12.4 or later, for 16-byte atomic stores"
#endif
#else
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <time.h>
#define WARPRAIL_INLINE inline
#define WARPRAIL_UNROLLED
#define WARPRAIL_ROLLED
#endif

// These keep the short paths in one piece: the slow ones are long, and a jump over them misses the
// instruction cache.
#define WARPRAIL_MOSTLY(CONDITION) __builtin_expect(static_cast<bool>(CONDITION), 1)
#define WARPRAIL_RARELY(CONDITION) __builtin_expect(static_cast<bool>(CONDITION), 0)

namespace warprail {
namespace detail {

using u64 = warprail_u64;

/// Whether counter a is beyond b, across the wrap.
WARPRAIL_INLINE bool beyond(u64 a, u64 b) { return static_cast<long long>(a - b) > 0; }

WARPRAIL_INLINE u64 least(u64 a, u64 b) { return a < b ? a : b; }

#ifdef __CUDACC__

// Loads and stores are at system scope. The read-modify-writes are for device memory only: on
// host memory they are not atomic against the CPU.

WARPRAIL_INLINE u64 load(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

WARPRAIL_INLINE u64 load_acquire(const u64* word) {
  u64 value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

/// Reads device memory through the L1 cache. It sees the stores that happen before it, and others
/// only after the SM's next acquire or fence.
WARPRAIL_INLINE u64 load_cached(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.cta.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

WARPRAIL_INLINE warprail_slot load_cached(const warprail_slot* pair) {
  warprail_slot got;
  asm volatile("ld.relaxed.cta.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(got.header), "=l"(got.value)
               : "l"(pair)
               : "memory");
  return got;
}

WARPRAIL_INLINE unsigned load_cached(const unsigned* word) {
  unsigned value;
  asm volatile("ld.relaxed.cta.global.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  return value;
}

WARPRAIL_INLINE void store(u64* word, u64 value) {
  asm volatile("st.relaxed.sys.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

/// One indivisible store: whoever sees the header sees the value.
WARPRAIL_INLINE void store_slot(warprail_slot* slot, u64 header, u64 value) {
  asm volatile("{ .reg .b128 both; mov.b128 both, {%1, %2}; st.relaxed.sys.b128 [%0], both; }"
               :
               : "l"(slot), "l"(header), "l"(value)
               : "memory");
}

WARPRAIL_INLINE void fence() { asm volatile("fence.acq_rel.sys;" : : : "memory"); }

/// A fence that also keeps a later load behind an earlier store.
WARPRAIL_INLINE void fence_in_order() { asm volatile("fence.sc.sys;" : : : "memory"); }

/// Orders accesses as this GPU's threads and copy engines see them. It does not cross the bus.
WARPRAIL_INLINE void fence_device() { asm volatile("fence.acq_rel.gpu;" : : : "memory"); }

/// Loads a pair of words. The assembler may split the access: neither word tears, but the two may
/// differ in age.
WARPRAIL_INLINE warprail_slot load_slot(const warprail_slot* slot) {
  warprail_slot got;
  asm volatile("{ .reg .b128 both; ld.relaxed.sys.b128 both, [%2]; mov.b128 {%0, %1}, both; }"
               : "=l"(got.header), "=l"(got.value)
               : "l"(slot)
               : "memory");
  return got;
}

WARPRAIL_INLINE void store_u32(unsigned* word, u64 value) {
  asm volatile("st.relaxed.sys.u32 [%0], %1;"
               :
               : "l"(word), "r"(static_cast<unsigned>(value))
               : "memory");
}

WARPRAIL_INLINE u64 fetch_add(u64* word, u64 n) { return atomicAdd(word, n); }

WARPRAIL_INLINE bool compare_and_swap(u64* word, u64 old, u64 next) {
  return atomicCAS(word, old, next) == old;
}

/// Adds to a word of device memory without waiting for its old value.
WARPRAIL_INLINE void add_to(u64* word, u64 n) {
  asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" : : "l"(word), "l"(n) : "memory");
}

/// Sets a word of device memory to the greater of itself and value.
WARPRAIL_INLINE void raise_to(u64* word, u64 value) { atomicMax(word, value); }

/// The same for a ticket, which starts just under the wrap and so compares as a signed number.
WARPRAIL_INLINE void advance_to(u64* word, u64 ticket) {
  atomicMax(reinterpret_cast<long long*>(word), static_cast<long long>(ticket));
}

/// Has the compiler compute again what follows from a value, and not keep that in registers.
template <class T>
WARPRAIL_INLINE void derive_anew(T& value) {
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
}

/// For memory that no one writes while kernels run. The compiler may move or merge these loads.
WARPRAIL_INLINE u64 load_constant(const u64* word) {
  u64 value;
  asm("ld.global.nc.u64 %0, [%1];" : "=l"(value) : "l"(word));
  return value;
}

WARPRAIL_INLINE warprail_peer load_constant(const warprail_peer* entry) {
  warprail_peer got;
  asm("ld.global.nc.v2.u64 {%0, %1}, [%2];" : "=l"(got.host), "=l"(got.device) : "l"(entry));
  return got;
}

WARPRAIL_INLINE warprail_slot load_constant(const warprail_slot* pair) {
  const warprail_peer got = load_constant(reinterpret_cast<const warprail_peer*>(pair));
  return {got.host, got.device};
}

WARPRAIL_INLINE u64 now_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

/// The SM's own clock, which is much quicker to read. Its top bit is 0.
WARPRAIL_INLINE u64 cycles() {
  u64 count;
  asm volatile("mov.u64 %0, %%clock64;" : "=l"(count));
  return count;
}

WARPRAIL_INLINE void sleep_ns(u64 time) { __nanosleep(static_cast<unsigned>(time)); }

/// The library's own kernels may begin before the earlier kernels of their stream have ended. Until
/// this returns, they may only read what no kernel writes. Package cudrv removes the comment's mark
/// for a GPU that has the instruction, and only there do kernels begin early.
WARPRAIL_INLINE void await_earlier_kernels() {
  asm volatile("/*sm_90 griddepcontrol.wait; */" : : : "memory");
}

/// Lets the stream's next kernel begin, if it is one that awaits this one's end. It may then fill
/// the GPU, so this kernel must have no wait left that another kernel is to end.
WARPRAIL_INLINE void admit_next_kernel() {
  asm volatile("/*sm_90 griddepcontrol.launch_dependents; */" : : : "memory");
}

/// Ends the calling thread, as a return from its kernel would.
WARPRAIL_INLINE void exit_thread() { asm volatile("exit;"); }

/// The block's index in the high half, and the thread's in the low.
WARPRAIL_INLINE u64 thread_id() {
  const u64 block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  return block << 32 | (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z));
}

/// The lanes of a warp that execute the constructor together and hold the same key. The lowest
/// leads.
class Lanes {
 public:
  WARPRAIL_INLINE explicit Lanes(u64 key) : mask_(__match_any_sync(__activemask(), key)) {
    asm("mov.u32 %0, %%lanemask_lt;" : "=r"(lower_));
  }
  WARPRAIL_INLINE bool leads() const { return (mask_ & lower_) == 0; }
  WARPRAIL_INLINE unsigned count() const { return __popc(mask_); }
  WARPRAIL_INLINE unsigned rank() const { return __popc(mask_ & lower_); }

  WARPRAIL_INLINE void sync() const { __syncwarp(mask_); }
  WARPRAIL_INLINE bool any(bool mine) const { return __any_sync(mask_, mine); }

  /// Sums n, which is under 32, over the lower lanes and over all.
  WARPRAIL_INLINE void scan(unsigned n, unsigned& lower, unsigned& all) const {
    lower = all = 0;
#pragma unroll
    for (unsigned bit = 0; bit < 5; ++bit) {
      const unsigned set = __ballot_sync(mask_, n >> bit & 1) & mask_;
      lower += __popc(set & lower_) << bit;
      all += __popc(set) << bit;
    }
  }

  /// Gives every lane the leading lane's value.
  template <class T>
  WARPRAIL_INLINE T broadcast(T value) const {
    return __shfl_sync(mask_, value, __ffs(mask_) - 1);
  }

 private:
  unsigned mask_, lower_;
};

#else

inline u64 load(const u64* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
inline u64 load_acquire(const u64* word) { return load(word); }
inline u64 load_cached(const u64* word) { return load(word); }
inline unsigned load_cached(const unsigned* word) {
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}
inline void store(u64* word, u64 value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
inline void fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline u64 fetch_add(u64* word, u64 n) { return __atomic_fetch_add(word, n, __ATOMIC_ACQ_REL); }
inline u64 thread_id() { return 0; }
inline void sleep_ns(u64) { sched_yield(); }
inline void await_earlier_kernels() {}
inline void admit_next_kernel() {}
inline void exit_thread() { pthread_exit(nullptr); }

inline void fence_in_order() { fence(); }
inline void fence_device() { fence(); }

inline void store_u32(unsigned* word, u64 value) {
  __atomic_store_n(word, static_cast<unsigned>(value), __ATOMIC_RELEASE);
}

inline warprail_slot load_slot(const warprail_slot* slot) {
  return {load(&slot->header), load(&slot->value)};
}

inline warprail_slot load_cached(const warprail_slot* pair) { return load_slot(pair); }

inline void store_slot(warprail_slot* slot, u64 header, u64 value) {
  slot->value = value;
  store(&slot->header, header);
}

inline bool compare_and_swap(u64* word, u64 old, u64 next) {
  return __atomic_compare_exchange_n(word, &old, next, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

inline void add_to(u64* word, u64 n) { fetch_add(word, n); }

inline void raise_to(u64* word, u64 value) {
  for (u64 old = load(word); old < value && !compare_and_swap(word, old, value);) old = load(word);
}

inline void advance_to(u64* word, u64 ticket) {
  u64 old = load(word);
  while (beyond(ticket, old) && !compare_and_swap(word, old, ticket)) old = load(word);
}

template <class T>
void derive_anew(T&) {}

template <class T>
T load_constant(const T* at) {
  return *at;
}

inline warprail_slot load_constant(const warprail_slot* pair) { return load_slot(pair); }

inline u64 now_ns() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<u64>(time.tv_sec) * 1000000000 + static_cast<u64>(time.tv_nsec);
}

inline u64 cycles() { return now_ns(); }

class Lanes {
 public:
  explicit Lanes(u64) {}
  bool leads() const { return true; }
  unsigned count() const { return 1; }
  unsigned rank() const { return 0; }
  void sync() const {}
  bool any(bool mine) const { return mine; }
  void scan(unsigned n, unsigned& lower, unsigned& all) const { lower = 0, all = n; }
  template <class T>
  T broadcast(T value) const {
    return value;
  }
};

#endif

}  // namespace detail
}  // namespace warprail

#endif
