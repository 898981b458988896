// Kernels that try every atomic, wait and test, and give the line of the first wrong outcome.
#include <warprail/shmem.cuh>

// The calls are slow to compile for a GPU, so the tests build each part apart.
#ifndef BUILT
#define BUILT(PART) (PART == 0)
#endif
#define PART(N)           \
  if constexpr (BUILT(N)) \
    if (part == N)

namespace words {

using warprail::Context;

#define WANT(CONDITION) \
  if (!(CONDITION)) return __LINE__

// Each of these has a function to itself, since the time to compile one grows faster than its
// length.
template <class Call>
__device__ __attribute__((noinline)) auto apart(const Call& call) {
  return call();
}
#define CALL(NAME, ...) apart([&] { return NAME(ctx, __VA_ARGS__); })

// A is the start of the calls' names. The word starts as 0, and so ends.
#define EXCHANGES(A, T)                                                                    \
  [](const Context& ctx, T* word, int pe) -> int {                                         \
    const T big = static_cast<T>(-3), small = 5;                                           \
    T old = 1;                                                                             \
    WANT(CALL(A##_atomic_set, word, big, pe) == 0 && fence(ctx));                          \
    WANT(CALL(A##_atomic_fetch, word, pe) == big);                                         \
    WANT(CALL(A##_atomic_swap, word, small, pe) == big);                                   \
    WANT(CALL(A##_atomic_fetch_nbi, &old, word, pe) == 0 && quiet(ctx) && old == small);   \
    old = 1;                                                                               \
    WANT(CALL(A##_atomic_swap_nbi, &old, word, 0, pe) == 0 && quiet(ctx) && old == small); \
    return 0;                                                                              \
  }

// Values have the top bit set, and the adds carry out of the word.
#define UPDATES(A, T)                                                                             \
  [](const Context& ctx, T* word, int pe) -> int {                                                \
    const T top = static_cast<T>(1ull << (8 * sizeof(T) - 1)), minus = static_cast<T>(-1);        \
    T old = 1;                                                                                    \
    WANT(CALL(A##_atomic_fetch_add, word, minus, pe) == 0);                                       \
    WANT(CALL(A##_atomic_fetch_inc, word, pe) == minus);                                          \
    WANT(CALL(A##_atomic_fetch_or, word, top | 12, pe) == 0);                                     \
    WANT(CALL(A##_atomic_fetch_and, word, top | 6, pe) == (top | 12));                            \
    WANT(CALL(A##_atomic_fetch_xor, word, 5, pe) == (top | 4));                                   \
    WANT(CALL(A##_atomic_compare_swap, word, 1, 9, pe) == (top | 1));                             \
    WANT(CALL(A##_atomic_compare_swap, word, top | 1, 3, pe) == (top | 1));                       \
    WANT(CALL(A##_atomic_add, word, minus, pe) == 0 && fence(ctx));                               \
    WANT(CALL(A##_atomic_or, word, top | 10, pe) == 0 && fence(ctx));                             \
    WANT(CALL(A##_atomic_inc, word, pe) == 0 && fence(ctx));                                      \
    WANT(CALL(A##_atomic_and, word, top | 13, pe) == 0 && fence(ctx));                            \
    WANT(CALL(A##_atomic_xor, word, top | 3, pe) == 0 && fence(ctx));                             \
    WANT(CALL(A##_atomic_fetch_add_nbi, &old, word, 2, pe) == 0 && quiet(ctx) && old == 10);      \
    WANT(CALL(A##_atomic_fetch_inc_nbi, &old, word, pe) == 0 && quiet(ctx) && old == 12);         \
    WANT(CALL(A##_atomic_fetch_or_nbi, &old, word, 3, pe) == 0 && quiet(ctx) && old == 13);       \
    WANT(CALL(A##_atomic_fetch_and_nbi, &old, word, 22, pe) == 0 && quiet(ctx) && old == 15);     \
    WANT(CALL(A##_atomic_fetch_xor_nbi, &old, word, 3, pe) == 0 && quiet(ctx) && old == 6);       \
    WANT(CALL(A##_atomic_compare_swap_nbi, &old, word, 5, 0, pe) == 0 && quiet(ctx) && old == 5); \
    return 0;                                                                                     \
  }

__device__ __attribute__((noinline)) bool fence(const Context& ctx) {
  return shmem_fence(ctx) == 0;
}
__device__ __attribute__((noinline)) bool quiet(const Context& ctx) {
  return shmem_quiet(ctx) == 0;
}

template <class T, class Trial>
__device__ void attempt(const Context& ctx, void* word, int pe, int* line, Trial trial) {
  const int wrong = trial(ctx, static_cast<T*>(word), pe);
  if (*line == 0) *line = wrong;
}

// The words are 1, -2, 3 and -4 as T has them.
template <class T>
__device__ __attribute__((noinline)) int comparisons(const Context& ctx, T* words) {
  constexpr size_t kNone = ~size_t{0};
  constexpr bool kSigned = static_cast<T>(-1) < 1;
  const int odd[] = {1, 0, 1, 0}, all[] = {1, 2, -1, 1};
  const T same[] = {1, static_cast<T>(-2), 3, static_cast<T>(-4)}, one[] = {0, 0, 3, 0};
  size_t found[4] = {};
  for (int i = 0; i < 4; ++i) words[i] = same[i];

  WANT(shmem_test(ctx, words + 1, SHMEM_CMP_LT, 1) == kSigned);
  for (int cmp = SHMEM_CMP_EQ; cmp <= SHMEM_CMP_LE; ++cmp) {
    const int holds[] = {2, 5, 1, 3, 4, 6};  // a bit each for the values 2, 3 and 4
    for (int i = 0; i < 3; ++i)
      WANT(shmem_test(ctx, words + 2, cmp, 2 + i) == (holds[cmp] >> i & 1));
  }
  WANT(shmem_wait_until(ctx, words, SHMEM_CMP_EQ, 1) == 0);

  WANT(shmem_test_all(ctx, words, 4, nullptr, SHMEM_CMP_NE, 3) == 0);
  WANT(shmem_test_all(ctx, words, 4, odd, SHMEM_CMP_NE, 3) == 1);
  WANT(shmem_test_all(ctx, words, 4, all, SHMEM_CMP_EQ, 9) == 1);
  WANT(shmem_test_all_vector(ctx, words, 4, nullptr, SHMEM_CMP_EQ, same) == 1);
  WANT(shmem_test_all_vector(ctx, words, 4, nullptr, SHMEM_CMP_EQ, one) == 0);
  WANT(shmem_wait_until_all(ctx, words, 4, odd, SHMEM_CMP_NE, 3) == 0);
  WANT(shmem_wait_until_all(ctx, words, 0, nullptr, SHMEM_CMP_EQ, 9) == 0);
  WANT(shmem_wait_until_all_vector(ctx, words, 4, nullptr, SHMEM_CMP_EQ, same) == 0);

  WANT(shmem_test_any(ctx, words, 4, nullptr, SHMEM_CMP_EQ, 3) == 2);
  WANT(shmem_test_any(ctx, words, 4, odd, SHMEM_CMP_EQ, 3) == kNone);
  WANT(shmem_test_any_vector(ctx, words, 4, nullptr, SHMEM_CMP_EQ, one) == 2);
  WANT(shmem_wait_until_any(ctx, words, 4, all, SHMEM_CMP_EQ, 9) == kNone);
  WANT(shmem_wait_until_any_vector(ctx, words, 4, nullptr, SHMEM_CMP_EQ, one) == 2);
  unsigned given = 0;
  for (int i = 0; i < 100000 && given != 15; ++i) {
    given |= 1u << shmem_test_any(ctx, words, 4, nullptr, SHMEM_CMP_NE, 0);
  }
  WANT(given == 15);

  WANT(shmem_test_some(ctx, words, 4, found, nullptr, SHMEM_CMP_EQ, 9) == 0);
  WANT(shmem_test_some(ctx, words, 4, found, nullptr, SHMEM_CMP_NE, 3) == 3);
  WANT(found[0] == 0 && found[1] == 1 && found[2] == 3);
  WANT(shmem_test_some_vector(ctx, words, 4, found, nullptr, SHMEM_CMP_EQ, one) == 1 &&
       found[0] == 2);
  WANT(shmem_wait_until_some(ctx, words, 4, found, all, SHMEM_CMP_EQ, 9) == 0);
  WANT(shmem_wait_until_some_vector(ctx, words, 4, found, odd, SHMEM_CMP_EQ, same) == 2);
  WANT(found[0] == 1 && found[1] == 3);
  return shmem_status(ctx) == 0 ? 0 : __LINE__;
}

// Tells the host of each stage before it waits for the host's next word.
__device__ int stages(const Context& ctx, int* words, volatile warprail_u64* marks) {
  int skip[4] = {};
  size_t found[4] = {};
  marks[0] = 1;
  WANT(shmem_int_wait_until_any(ctx, words, 4, skip, SHMEM_CMP_LT, 0) == 2);
  skip[2] = marks[1] = 1;
  WANT(shmem_int_wait_until_some(ctx, words, 4, found, skip, SHMEM_CMP_LT, 0) == 1 &&
       found[0] == 0);
  marks[2] = 1;
  WANT(shmem_int_wait_until(ctx, words + 3, SHMEM_CMP_LT, 0) == 0 && words[3] == -1);
  marks[3] = 1;
  WANT(shmem_int_wait_until_all(ctx, words, 4, nullptr, SHMEM_CMP_EQ, -1) == 0 && words[1] == -1);
  return 0;
}

__device__ int signals(const Context& ctx, warprail_u64* word) {
  const int me = shmem_my_pe(ctx);
  WANT(CALL(shmem_signal_set, word, 1ull << 40, me) == 0 &&
       CALL(shmem_signal_add, word, 2, me) == 0);
  WANT(quiet(ctx) && shmem_signal_fetch(ctx, word) == (1ull << 40) + 2);
  return 0;
}

#define TRY(TRIAL, A, T, WORD) \
  { attempt<T>(ctx, WORD, pe, line, TRIAL(A, T)); }

__device__ void atomics(const Context& ctx, void* narrow, void* wide, int pe, int* line, int part) {
  // clang-format off
  PART(0) TRY(EXCHANGES, shmem_float, float, narrow)
  PART(1) TRY(EXCHANGES, shmem_double, double, wide)
  PART(1) TRY(EXCHANGES, shmem_int, int, narrow)
  PART(1) TRY(EXCHANGES, shmem, unsigned long, wide)
  PART(2) TRY(UPDATES, shmem_int, int, narrow)
  PART(3) TRY(UPDATES, shmem, unsigned long, wide)
  // clang-format on
}

}  // namespace words

// narrow and wide are zeroed words of 4 and 8 bytes.
extern "C" __global__ void __launch_bounds__(32)
    every_atomic(warprail::Context ctx, void* narrow, void* wide, int pe, int* line, int part) {
  words::atomics(ctx, narrow, wide, pe, line, part);
}

// heap has 32 bytes.
extern "C" __global__ void __launch_bounds__(32)
    every_comparison(warprail::Context ctx, void* heap, int* line, int part) {
  using namespace words;
  PART(0)* line = comparisons(ctx, static_cast<short*>(heap));
  PART(1)* line = signals(ctx, static_cast<warprail_u64*>(heap));
  PART(2)* line = comparisons(ctx, static_cast<unsigned*>(heap));
  PART(3)* line = comparisons(ctx, static_cast<long*>(heap));
}

extern "C" __global__ void __launch_bounds__(32)
    wait_in_stages(warprail::Context ctx, int* words, warprail_u64* marks, int* line) {
  *line = words::stages(ctx, words, marks);
}
