// Runs programs of device calls that the tests write in Go; kernel_script_test.go mirrors the
// types. Each thread, warp or block runs one program, so the lanes of a warp go their own ways.
#include <warprail/shmem.cuh>

// The calls are slow to compile for a GPU, so the tests build each scope apart. A check that this
// file compiles gets the warps'.
#ifndef BUILT
#define BUILT(PART) (PART == 1)
#endif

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
  // In these, dest is still the place in the heaps and source the caller's own memory.
  kGet,
  kGetNbi,
  kIput,  // bytes counts elements of `how` bytes; word is dest's stride, and value is source's
  kIget,
  kDump,  // copies source to dest with plain stores
  // These act on word.
  kG,
  kAdd,
  kFetchAdd,
  kSignal,
  kWaitAny,  // among `bytes` words
  kSetLock,
  kClearLock,
  kStoreThroughPointer,  // gives 1 if shmem_ptr gave one
  kRawStore,             // word is an offset into the device heap, or with how the host heap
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

// The time to compile a function grows faster than its length, so each call has one to itself.
template <class Call>
__device__ __attribute__((noinline)) u64 apart(const Call& call) {
  return call();
}
#define APART(...) apart([&]() -> u64 { return __VA_ARGS__; })

#ifdef __CUDACC__
#define IN_SCOPE(CALL, ...)                       \
  if constexpr (kScope == kWarp)                  \
    return APART(CALL##_warp(ctx, __VA_ARGS__));  \
  else if constexpr (kScope == kBlock)            \
    return APART(CALL##_block(ctx, __VA_ARGS__)); \
  else                                            \
    return APART(CALL(ctx, __VA_ARGS__))
#else
#define IN_SCOPE(CALL, ...) return APART(CALL(ctx, __VA_ARGS__))
#endif

template <Scope kScope>
__device__ u64 bulk(const Context& ctx, const Step& s, void* near, void* far, u64* word) {
  switch (s.op) {
    case kPut:
      IN_SCOPE(shmem_putmem, far, near, s.bytes, s.pe);
    case kPutNbi:
      IN_SCOPE(shmem_putmem_nbi, far, near, s.bytes, s.pe);
    case kPutSignal:
      IN_SCOPE(shmem_putmem_signal, far, near, s.bytes, word, s.value, s.how, s.pe);
    case kPutSignalNbi:
      IN_SCOPE(shmem_putmem_signal_nbi, far, near, s.bytes, word, s.value, s.how, s.pe);
    case kGet:
      IN_SCOPE(shmem_getmem, near, far, s.bytes, s.pe);
    default:
      IN_SCOPE(shmem_getmem_nbi, near, far, s.bytes, s.pe);
  }
}

template <int kBytes>
struct Element {
  unsigned char bytes[kBytes];
};

template <Scope kScope, int kBytes>
__device__ u64 strided(const Context& ctx, const Step& s, void* mine, void* theirs) {
  auto *near = static_cast<Element<kBytes>*>(mine), *far = static_cast<Element<kBytes>*>(theirs);
  if (s.op == kIput) {
    IN_SCOPE(shmem_iput, far, near, s.word, s.value, s.bytes, s.pe);
  }
  IN_SCOPE(shmem_iget, near, far, s.value, s.word, s.bytes, s.pe);
}

// The calls that only one member makes.
__device__ inline u64 alone(const Context& ctx, const Step& s, u64* word) {
  switch (s.op) {
    case kP:
      return APART(shmem_p(ctx, word, s.value, s.pe));
    case kFence:
      return APART(shmem_fence(ctx));
    case kQuiet:
      return APART(shmem_quiet(ctx));
    case kWait:
      return APART(shmem_signal_wait_until(ctx, word, s.how, s.value));
    case kG:
      return APART(shmem_g(ctx, word, s.pe));
    case kAdd:
      return APART(shmem_atomic_add(ctx, word, s.value, s.pe));
    case kFetchAdd:
      return APART(shmem_atomic_fetch_add(ctx, word, s.value, s.pe));
    case kSignal:
      return APART(shmem_signal_op(ctx, word, s.value, s.how, s.pe));
    case kWaitAny:
      return APART(shmem_wait_until_any(ctx, word, s.bytes, nullptr, s.how, s.value));
    case kStoreThroughPointer:
      if ((word = shmem_ptr(ctx, word, s.pe)) != nullptr) *word = s.value;
      return word != nullptr;
    case kRawStore:
      return APART(warprail::push(
          ctx.ring,
          warprail::store_command<8>(
              s.pe, s.how != 0 ? warprail::host_address(s.word) : warprail::device_address(s.word),
              s.value)));
  }
  return ~0ull;
}

template <Scope kScope>
__device__ u64 perform(const Context& ctx, const Step& s, const Group<kScope>& group,
                       unsigned char* source, u64* note) {
  unsigned char* dest = reinterpret_cast<unsigned char*>(s.dest);
  u64* word = reinterpret_cast<u64*>(s.word);
  if (s.op <= kPutSignalNbi || s.op == kGet || s.op == kGetNbi) {
    return bulk<kScope>(ctx, s, source, dest, word);
  }
  if (s.op == kIput || s.op == kIget) {
    if constexpr (kScope == kThread) {
      if (s.how == 3) return strided<kScope, 3>(ctx, s, source, dest);
      if (s.how == 16) return strided<kScope, 16>(ctx, s, source, dest);
      if (s.how == 600) return strided<kScope, 600>(ctx, s, source, dest);
    }
    return strided<kScope, 4>(ctx, s, source, dest);
  }
  if constexpr (kScope == kThread) {
    if (s.op == kSetLock) return APART(shmem_set_lock(ctx, word));
    if (s.op == kClearLock) return APART(shmem_clear_lock(ctx, word));
  }
  switch (s.op) {
    case kStatus:
      return shmem_status(ctx);
    case kDump:  // the last member's stack stands for all
      if (s.space != kStack) {
        for (u64 i = group.rank; i < s.bytes; i += group.size) dest[i] = source[i];
      } else if (group.rank + 1 == group.size) {
        for (u64 i = 0; i < s.bytes; ++i) dest[i] = source[i];
      }
      group.sync();
      return 0;
    case kFill:
    case kSpoil: {
      const bool own = s.space == kStack;  // every member has a stack of its own
      for (u64 i = own ? 0 : group.rank; i < s.bytes; i += own ? 1 : group.size) {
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
  return group.once(note, [&] { return alone(ctx, s, word); });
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
  if constexpr (BUILT(kThread))
    if (scope == kThread) run<kThread>(contexts, steps, programs, stride, shared, note);
#ifdef __CUDACC__
  if constexpr (BUILT(kWarp))
    if (scope == kWarp) run<kWarp>(contexts, steps, programs, stride, shared, note);
  if constexpr (BUILT(kBlock))
    if (scope == kBlock) run<kBlock>(contexts, steps, programs, stride, shared, note);
#endif
}
