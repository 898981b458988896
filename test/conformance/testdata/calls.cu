// The interpreter for C and for kernels, whose calls have the same names. A kernel's take a context
// first, so each function here ends in a pack `ctx`, which holds one context, or none for C.
// step_test.go describes the calls and their results.
#include <warprail/shmem.cuh>

namespace conformance {

using u64 = unsigned long;

// These mirror step_test.go.
// clang-format off
enum Op {
  kP, kFence, kQuiet, kAtomicSet, kAtomicAdd, kAtomicAnd, kAtomicOr, kAtomicXor,
  kWait, kWaitAll, kWaitAny, kWaitSome, kTest, kTestAll, kTestAny, kTestSome,
  kSignalWait, kSignalFetch,
  kG, kFetch, kSwap, kCompareSwap, kFetchAdd, kFetchAnd, kFetchOr, kFetchXor,
  kFloatAdd, kFetchFloatAdd,
  kPut, kPutNbi, kGet, kPutSignal, kSignal,
  kLock, kTryLock, kUnlock, kIncrement,
};
// clang-format on
enum Flag { kVector = 1, kMasked = 2, kAdd = 4, kRepeat = 8 };
enum { kMaxElements = 4096, kMaxRepeats = 100000 };

struct Call {
  int op, flags, pe, cmp;
  long index, count;
  u64 value, other;
  long signal;
  u64 skip, want, got;
};

// The most elements of a wait or test that has a mask, or gives indices.
enum { kMaxSet = 8 };

// How a batch of calls ended: with status 0, or with that of the call at index `failed`.
struct Ending {
  int failed, status;
};

// The status of a call that returns none, which the error handler or shmem_status then has.
constexpr int kNoStatus = -1;

struct Outcome {
  u64 value;
  int status;
};

// What perform gives for a call that does not exist for a type, or that it was built without.
#define NO_SUCH_CALL (Outcome{0, WARPRAIL_FAILED})

template <class T>
constexpr bool kIsUint64 = sizeof(T) == 8 && T(-1) > T(1);

// The time to compile a function for a GPU grows faster than its length, so each call has one to
// itself.
template <bool kReturnsValue, bool kInKernel, class Make>
__device__ __attribute__((noinline)) Outcome apart(const Make& make) {
  if constexpr (kReturnsValue) {
    return {static_cast<u64>(make()), kNoStatus};
  } else if constexpr (kInKernel) {
    return {0, make()};
  } else {
    make();
    return {0, kNoStatus};
  }
}

// For a call that returns a value, and for one that returns a status in kernels and nothing in C.
#define GIVES(...) apart<true, sizeof...(ctx) != 0>([&] { return __VA_ARGS__; })
#define DOES(...) apart<false, sizeof...(ctx) != 0>([&] { return __VA_ARGS__; })

__device__ inline u64 one_index(size_t index) { return index == ~size_t{0} ? 0 : u64{1} << index; }

__device__ inline u64 some_indices(const size_t* list, size_t n) {
  u64 set = 0;
  for (size_t i = 0; i < n; ++i) set += u64{1} << list[i];  // so that one which comes twice shows
  return set;
}

// Fills the buffer with the call's value, that plus 1 and so on.
template <class T>
__device__ const T* ramp(const Call& c, T* buffer) {
  for (long i = 0; i < c.count; ++i) buffer[i] = static_cast<T>(c.value + i);
  return buffer;
}

template <class To, class From>
__device__ To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// The floating-point adds, on the bits of a word. C has them as extensions, under other names.
#define FLOAT_ADDS(T, FLOAT)                                                                      \
  template <class... Context>                                                                     \
  __device__ Outcome add_float(const Call& c, T* word, const Context&... ctx) {                   \
    FLOAT* real = reinterpret_cast<FLOAT*>(word);                                                 \
    const FLOAT value = same_bits<FLOAT>(static_cast<T>(c.value));                                \
    if constexpr (sizeof...(ctx) != 0) {                                                          \
      if (c.op == kFloatAdd) return DOES(shmem_atomic_add(ctx..., real, value, c.pe));            \
      return GIVES(same_bits<T>(shmem_atomic_fetch_add(ctx..., real, value, c.pe)));              \
    } else {                                                                                      \
      if (c.op == kFloatAdd) return DOES(shmemx_##FLOAT##_atomic_add(ctx..., real, value, c.pe)); \
      return GIVES(same_bits<T>(shmemx_##FLOAT##_atomic_fetch_add(ctx..., real, value, c.pe)));   \
    }                                                                                             \
  }
FLOAT_ADDS(unsigned, float)
FLOAT_ADDS(u64, double)
#undef FLOAT_ADDS

template <class T, class... Context>
__device__ Outcome post(const Call& c, T* word, const Context&... ctx) {
  const T value = static_cast<T>(c.value);
  if (c.op == kP) return DOES(shmem_p(ctx..., word, value, c.pe));
  if (c.op == kFence) return DOES(shmem_fence(ctx...));
  if (c.op == kQuiet) return DOES(shmem_quiet(ctx...));
  if constexpr (sizeof(T) >= 4) {
    if (c.op == kAtomicSet) return DOES(shmem_atomic_set(ctx..., word, value, c.pe));
    if (c.op == kAtomicAdd) return DOES(shmem_atomic_add(ctx..., word, value, c.pe));
    if (c.op == kAtomicAnd) return DOES(shmem_atomic_and(ctx..., word, value, c.pe));
    if (c.op == kAtomicOr) return DOES(shmem_atomic_or(ctx..., word, value, c.pe));
    if (c.op == kAtomicXor) return DOES(shmem_atomic_xor(ctx..., word, value, c.pe));
  }
  return NO_SUCH_CALL;
}

template <class T, class... Context>
__device__ Outcome compare(const Call& c, T* words, T* buffer, const Context&... ctx) {
  int mask[kMaxSet];
  for (int i = 0; i < kMaxSet; ++i) mask[i] = c.skip >> i & 1 ? i - kMaxSet : 0;  // any but 0 skips
  const int* skip = c.flags & kMasked ? mask : nullptr;
  const T value = static_cast<T>(c.value);
  const T* values = c.flags & kVector ? ramp(c, buffer) : nullptr;
  const size_t n = c.count;
  size_t found[kMaxSet];

#define ON_SET(NAME, ...)                                                       \
  (values != nullptr ? NAME##_vector(ctx..., words, __VA_ARGS__, c.cmp, values) \
                     : NAME(ctx..., words, __VA_ARGS__, c.cmp, value))
  switch (c.op) {
    case kWait:
      return DOES(shmem_wait_until(ctx..., words, c.cmp, value));
    case kWaitAll:
      return DOES(ON_SET(shmem_wait_until_all, n, skip));
    case kWaitAny:
      return GIVES(one_index(ON_SET(shmem_wait_until_any, n, skip)));
    case kWaitSome:
      return GIVES(some_indices(found, ON_SET(shmem_wait_until_some, n, found, skip)));
    case kTest:
      return GIVES(shmem_test(ctx..., words, c.cmp, value));
    case kTestAll:
      return GIVES(ON_SET(shmem_test_all, n, skip));
    case kTestAny:
      return GIVES(one_index(ON_SET(shmem_test_any, n, skip)));
    case kTestSome:
      return GIVES(some_indices(found, ON_SET(shmem_test_some, n, found, skip)));
  }
#undef ON_SET
  if constexpr (kIsUint64<T>) {
    if (c.op == kSignalWait) return GIVES(shmem_signal_wait_until(ctx..., words, c.cmp, value));
    if (c.op == kSignalFetch) return GIVES(shmem_signal_fetch(ctx..., words));
  }
  return NO_SUCH_CALL;
}

template <class T, class... Context>
__device__ Outcome fetch(const Call& c, T* word, const Context&... ctx) {
  if (c.op == kG) return GIVES(shmem_g(ctx..., word, c.pe));
  if constexpr (sizeof(T) >= 4) {
    const T value = static_cast<T>(c.value), expected = static_cast<T>(c.other);
    switch (c.op) {
      case kFetch:
        return GIVES(shmem_atomic_fetch(ctx..., word, c.pe));
      case kSwap:
        return GIVES(shmem_atomic_swap(ctx..., word, value, c.pe));
      case kCompareSwap:
        return GIVES(shmem_atomic_compare_swap(ctx..., word, expected, value, c.pe));
      case kFetchAdd:
        return GIVES(shmem_atomic_fetch_add(ctx..., word, value, c.pe));
      case kFetchAnd:
        return GIVES(shmem_atomic_fetch_and(ctx..., word, value, c.pe));
      case kFetchOr:
        return GIVES(shmem_atomic_fetch_or(ctx..., word, value, c.pe));
      case kFetchXor:
        return GIVES(shmem_atomic_fetch_xor(ctx..., word, value, c.pe));
    }
  }
  return NO_SUCH_CALL;
}

template <class... Context>
__device__ Outcome transfer(const Call& c, u64* words, u64* signal, u64* buffer,
                            const Context&... ctx) {
  const int how = c.flags & kAdd ? SHMEM_SIGNAL_ADD : SHMEM_SIGNAL_SET;
  switch (c.op) {
    case kPut:
      return DOES(shmem_put(ctx..., words, ramp(c, buffer), c.count, c.pe));
    case kPutNbi:
      return DOES(shmem_put_nbi(ctx..., words, ramp(c, buffer), c.count, c.pe));
    case kGet: {
      for (long i = 0; i < c.count; ++i) buffer[i] = 0;
      Outcome outcome = DOES(shmem_get(ctx..., buffer, words, c.count, c.pe));
      for (long i = 0; i < c.count; ++i) outcome.value += buffer[i] == c.value + i;
      return outcome;
    }
    case kSignal:
      if constexpr (sizeof...(ctx) != 0) {
        return DOES(shmem_signal_op(ctx..., signal, c.other, how, c.pe));
      } else {
        return DOES(shmem_put_signal(ctx..., words, buffer, 0, signal, c.other, how, c.pe));
      }
    case kPutSignal:
      return DOES(
          shmem_put_signal(ctx..., words, ramp(c, buffer), c.count, signal, c.other, how, c.pe));
  }
  return NO_SUCH_CALL;
}

template <class... Context>
__device__ Outcome use_lock(const Call& c, u64* word, const Context&... ctx) {
  long* lock = reinterpret_cast<long*>(word);
  switch (c.op) {
    case kLock:
      return DOES(shmem_set_lock(ctx..., lock));
    case kTryLock:
      return GIVES(1 - shmem_test_lock(ctx..., lock));
    case kUnlock:
      return DOES(shmem_clear_lock(ctx..., lock));
    case kIncrement:
      return DOES(shmem_p(ctx..., word, shmem_g(ctx..., word, c.pe) + 1, c.pe));
  }
  return NO_SUCH_CALL;
}

// The groups of calls that a kernel can be built without. Those before kWait are in every kernel.
enum Group { kComparisons = 1, kFetches = 2, kTransfers = 4, kLocks = 8, kEveryGroup = 15 };

template <int kGroups, class T, class... Context>
__device__ Outcome dispatch(const Call& c, T* array, [[maybe_unused]] T* buffer,
                            const Context&... ctx) {
  T* word = array + c.index;
  if constexpr ((kGroups & kFetches) != 0 && sizeof(T) >= 4 && T(-1) > T(1)) {
    if (c.op == kFloatAdd || c.op == kFetchFloatAdd) return add_float(c, word, ctx...);
  }
  if (c.op < kWait) return post(c, word, ctx...);
  if constexpr ((kGroups & kComparisons) != 0) {
    if (c.op < kG) return compare(c, word, buffer, ctx...);
  }
  if constexpr ((kGroups & kFetches) != 0) {
    if (c.op < kPut) return fetch(c, word, ctx...);
  }
  if constexpr ((kGroups & kTransfers) != 0 && kIsUint64<T>) {
    if (c.op < kLock) return transfer(c, word, array + c.signal, buffer, ctx...);
  }
  if constexpr ((kGroups & kLocks) != 0 && kIsUint64<T>) {
    if (c.op >= kLock) return use_lock(c, word, ctx...);
  }
  return NO_SUCH_CALL;
}

// Makes calls on an array of T until one fails. The buffer has room for kMaxElements.
// pending_status() gives the status of a call that has returned none.
template <int kGroups, class T, class PendingStatus, class... Context>
__device__ Ending perform(Call* calls, int n, void* array, void* buffer,
                          const PendingStatus& pending_status, const Context&... ctx) {
  for (int i = 0; i < n; ++i) {
    const Call c = calls[i];
    u64 got = 0;
    int status = WARPRAIL_OK;
    for (int repeat = 0; repeat < kMaxRepeats && status == WARPRAIL_OK; ++repeat) {
      const Outcome outcome =
          dispatch<kGroups>(c, static_cast<T*>(array), static_cast<T*>(buffer), ctx...);
      status = outcome.status == kNoStatus ? pending_status() : outcome.status;
      got |= outcome.value;
      if (!(c.flags & kRepeat) || (got & c.want) == c.want) break;
    }
    calls[i].got = got;
    if (status != WARPRAIL_OK) return {i, status};
  }
  return {0, WARPRAIL_OK};
}

// The same with a kernel's calls.
template <int kGroups, class T>
__device__ Ending perform_in_kernel(const warprail::Context& ctx, Call* calls, int n, void* array,
                                    void* buffer) {
  return perform<kGroups, T>(
      calls, n, array, buffer, [&] { return shmem_status(ctx); }, ctx);
}

}  // namespace conformance
