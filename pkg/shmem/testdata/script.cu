// Runs programs of device calls that the tests write in Go; kernel_script_test.go mirrors the
// types. Each thread, warp or block runs one program, so the lanes of a warp go their own ways.
#include <warprail/shmem.cuh>

namespace script {

using u64 = warprail_u64;
using warprail::Context;

enum Op {
  kEnd,
  kPut,
  kPutNbi,
  kPutSignal,
  kPutSignalNbi,
  kP,
  kFence,
  kQuiet,
  kStatus,
  kWait,   // gives what shmem_signal_wait_until returns
  kFill,   // writes the pattern to source, with no barrier: a put has to bring its own
  kSpoil,  // zeroes source
  kCheck,  // gives 0 if dest holds the pattern, or else a wrong byte's index plus 1
  kCount,  // follows word up to value, checks the chunks that it counts, and gives as kCheck does
};

enum Space { kAddress, kStack, kShared };
enum Scope { kThread, kWarp, kBlock };

constexpr unsigned kStackBytes = 320, kSharedBytes = 32768;

struct Step {
  int op, space, pe, how;  // how is a signal operation or a comparison
  int context, seed;
  u64 dest, source, bytes, word, value;
  u64 want, got;  // got starts as want, and a thread with another outcome stores it
  u64 begun;
};

__device__ inline unsigned char pattern(u64 i, int seed) {
  return static_cast<unsigned char>((static_cast<unsigned>(i) * 2654435761u >> 24) + seed);
}

template <Scope kScope>
struct Group {
  unsigned rank, size, index, count;  // index and count are of the groups in a block

  __device__ Group() {
    const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    const unsigned width = kScope == kThread ? 1 : kScope == kWarp ? 32 : threads;
    rank = thread % width, index = thread / width, count = (threads + width - 1) / width;
    size = index + 1 < count ? width : threads - index * width;
  }

  __device__ void sync() const {
#ifdef __CUDACC__
    if (kScope == kWarp) __syncwarp(~0u >> (32 - size));
    if (kScope == kBlock) __syncthreads();
#endif
  }

  // Gives every member the outcome of a call that only the first makes.
  template <class Call>
  __device__ u64 once(u64* note, Call call) const {
    sync();
    if (rank == 0) note[index] = call();
    sync();
    return note[index];
  }

  // Looks from the end, where bytes are most likely to be late.
  __device__ u64 check(const unsigned char* data, u64 from, u64 to, int seed) const {
    u64 wrong = 0;
    for (u64 i = rank; i < to - from; i += size) {
      if (data[to - 1 - i] != pattern(to - 1 - i, seed)) wrong = to - i;
    }
    return wrong;
  }
};

#define PUT_IN_SCOPE(SUFFIX)                                                                \
  s.op == kPut      ? shmem_putmem##SUFFIX(ctx, dest, source, s.bytes, s.pe)                \
  : s.op == kPutNbi ? shmem_putmem_nbi##SUFFIX(ctx, dest, source, s.bytes, s.pe)            \
  : s.op == kPutSignal                                                                      \
      ? shmem_putmem_signal##SUFFIX(ctx, dest, source, s.bytes, word, s.value, s.how, s.pe) \
      : shmem_putmem_signal_nbi##SUFFIX(ctx, dest, source, s.bytes, word, s.value, s.how, s.pe)

// Not inlined, since the time to compile a function grows faster than its length.
template <Scope kScope>
__device__ __attribute__((noinline)) int put(const Context& ctx, const Step& s, void* dest,
                                             const void* source, u64* word) {
#ifdef __CUDACC__
  if constexpr (kScope == kWarp) {
    return PUT_IN_SCOPE(_warp);
  } else if constexpr (kScope == kBlock) {
    return PUT_IN_SCOPE(_block);
  } else
#endif
    return PUT_IN_SCOPE();
}

template <Scope kScope>
__device__ u64 perform(const Context& ctx, const Step& s, const Group<kScope>& group,
                       unsigned char* source, u64* note) {
  unsigned char* dest = reinterpret_cast<unsigned char*>(s.dest);
  u64* word = reinterpret_cast<u64*>(s.word);
  switch (s.op) {
    case kP:
      return group.once(note, [&] { return shmem_p(ctx, word, s.value, s.pe); });
    case kFence:
      return group.once(note, [&] { return shmem_fence(ctx); });
    case kQuiet:
      return group.once(note, [&] { return shmem_quiet(ctx); });
    case kStatus:
      return shmem_status(ctx);
    case kWait:
      return group.once(note, [&] { return shmem_signal_wait_until(ctx, word, s.how, s.value); });
    case kFill:
    case kSpoil: {
      const bool alone = s.space == kStack;  // every member has a stack of its own
      for (u64 i = alone ? 0 : group.rank; i < s.bytes; i += alone ? 1 : group.size) {
        source[i] = s.op == kFill ? pattern(i, s.seed) : 0;
      }
      if (s.op == kSpoil) group.sync();
      return 0;
    }
    case kCheck:
      return group.check(dest, 0, s.bytes, s.seed);
    case kCount: {
      u64 wrong = 0;
      for (u64 counted = 0, seen; counted < s.value; counted = seen) {
        seen = group.once(
            note, [&] { return shmem_signal_wait_until(ctx, word, SHMEM_CMP_GT, counted); });
        if (seen == 0 || seen > s.value) return ~0ull;
        const u64 found = group.check(dest, counted * s.bytes, seen * s.bytes, s.seed);
        if (found != 0) wrong = found;
      }
      return wrong;
    }
  }
  return put<kScope>(ctx, s, dest, source, word);
}

template <Scope kScope>
__device__ void run(const Context* contexts, Step* steps, unsigned programs, unsigned stride,
                    unsigned char* shared, u64* note) {
  const Group<kScope> group;
  const unsigned program = blockIdx.x * group.count + group.index;
  if (program >= programs) return;
  alignas(8) unsigned char stack[kStackBytes];
  shared += (kSharedBytes / group.count & ~7u) * group.index;
  for (Step* at = steps + program * stride;; ++at) {
    const Step s = *at;
    if (s.op == kEnd) return;
    if (group.rank == 0) *static_cast<volatile u64*>(&at->begun) = 1;
    unsigned char* source = s.space == kStack    ? stack + s.source
                            : s.space == kShared ? shared + s.source
                                                 : reinterpret_cast<unsigned char*>(s.source);
    const u64 got = perform(contexts[s.context], s, group, source, note);
    if (got != s.want) at->got = got;
  }
}

}  // namespace script

extern "C" __global__ void __launch_bounds__(256)
    run_programs(warprail::Context first, warprail::Context second, script::Step* steps,
                 unsigned programs, unsigned stride, int scope) {
  using namespace script;
  __shared__ u64 words[kSharedBytes / 8], note[256];
  unsigned char* shared = reinterpret_cast<unsigned char*>(words);
  const Context contexts[] = {first, second};
  if (scope == kThread) run<kThread>(contexts, steps, programs, stride, shared, note);
#ifdef __CUDACC__
  if (scope == kWarp) run<kWarp>(contexts, steps, programs, stride, shared, note);
  if (scope == kBlock) run<kBlock>(contexts, steps, programs, stride, shared, note);
#endif
}
