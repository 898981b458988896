// The benchmarks' kernels, which go on in bulk.cu and words.cu. Each times itself, so that no
// launch cost enters a figure.
#include <warprail/shmem.cuh>

using u64 = warprail_u64;
using warprail::Context;
using warprail::Status;
using warprail::detail::load;
using warprail::detail::now_ns;
using warprail::detail::store;

// What a kernel hands back; `outcome` in kernels.go. It starts as zeros.
struct Outcome {
  u64 not_start;  // the earliest block's start, inverted so that the maximum finds it
  u64 stop;
  u64 blocks_done;
  u64 status;
  u64 wrong;  // payloads that failed their check
};

// The same as `word` in pattern.go.
__device__ __forceinline__ u64 word(u64 seed, u64 i) {
  const u64 x = (seed + i) * 0x9e3779b97f4a7c15ull;
  return x ^ x >> 32;
}

// The same as `scatter` in pattern.go.
__device__ __forceinline__ unsigned scatter(unsigned key, unsigned i) {
  constexpr unsigned kMask = (1u << 21) - 1;
  unsigned x = (i + key) * 0x9e3779b1u & kMask;
  x = (x ^ x >> 11) * 0x85ebca6bu & kMask;
  x = (x ^ x >> 10) * 0xc2b2ae35u & kMask;
  return x ^ x >> 11;
}

__device__ __forceinline__ u64 thread_index() { return u64{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ __forceinline__ u64 thread_count() { return u64{gridDim.x} * blockDim.x; }

__device__ __forceinline__ void start(Outcome* out) {
  if (threadIdx.x == 0) atomicMax(&out->not_start, ~now_ns());
  __syncthreads();
}

// Every thread calls it. It is true in one of them, after all that the others did.
__device__ __forceinline__ bool last_to_finish(Outcome* out, Status status) {
  if (status != WARPRAIL_OK) atomicMax(&out->status, static_cast<u64>(status));
  __syncthreads();
  if (threadIdx.x != 0) return false;
  __threadfence_system();
  if (atomicAdd(&out->blocks_done, 1ull) + 1 != gridDim.x) return false;
  __threadfence_system();
  return true;
}

__device__ __forceinline__ void stop(Outcome* out, Status status) {
  out->stop = now_ns();
  atomicMax(&out->status, static_cast<u64>(status));
}

// Pushes a quiet that carries a payload, and waits for the answer.
__device__ __forceinline__ Status quiet_and_wait(const warprail::Ring& ring, u64 payload) {
  warprail::Command command = warprail::quiet_command();
  command.value = payload;
  warprail::Ticket ticket = 0;
  const Status status = warprail::push(ring, command, &ticket);
  return status != WARPRAIL_OK ? status : warprail::wait_completed(ring, ticket);
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    ring_drain(Outcome* out, u64 seed, u64 count, Context ctx) {
  u64* heap = reinterpret_cast<u64*>(ctx.host_heap.base);
  const u64 header = 8ull << 56 | 1ull << 40, factor = word(seed, 0) << 2 | 2;  // as in consumer.go
  Status status = WARPRAIL_OK;
  start(out);
  for (u64 i = thread_index(); i < count && status == WARPRAIL_OK; i += thread_count()) {
    status = shmem_p(ctx, heap + i, (header + 8 * i) * factor, 1);
  }
  if (last_to_finish(out, status)) stop(out, quiet_and_wait(ctx.ring, word(seed, 0)));
}

// The ring's stores with no tickets, no limit and no consumer.
extern "C" __global__ void __launch_bounds__(1024, 1)
    bare_stores(Outcome* out, u64 seed, u64 count, warprail_slot* slots, u64 mask) {
  start(out);
  for (u64 i = thread_index(); i < count; i += thread_count()) {
    warprail::detail::store_slot(&slots[i & mask], i, word(seed, i));
  }
  if (last_to_finish(out, WARPRAIL_OK)) stop(out, WARPRAIL_OK);
}

extern "C" __global__ void ring_round_trip(Outcome* out, u64 seed, u64 count, Context ctx) {
  Status status = WARPRAIL_OK;
  start(out);
  for (u64 i = 0; i < count && status == WARPRAIL_OK; ++i) {
    status = quiet_and_wait(ctx.ring, word(seed, i));
  }
  stop(out, status);
}

// The host copies flags[0] to flags[16], 128 bytes on, and sets flags[32] if it gives up.
extern "C" __global__ void flag_round_trip(Outcome* out, u64 seed, u64 count, u64* flags,
                                           u64 timeout_ns) {
  start(out);
  for (u64 i = 0; i < count; ++i) {
    const u64 value = word(seed, i);
    store(&flags[0], value);
    for (u64 misses = 1, since = 0; load(&flags[16]) != value; ++misses) {
      if (misses % 1024 != 0) continue;
      if (since == 0) since = now_ns();
      if (load(&flags[32]) != 0) return stop(out, WARPRAIL_CLOSED);
      if (now_ns() - since > timeout_ns) return stop(out, WARPRAIL_TIMEOUT);
    }
  }
  stop(out, WARPRAIL_OK);
}
