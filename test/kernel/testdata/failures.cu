// Kernels whose calls fail, or whose peers close.
#include <warprail/collectives.cuh>

using warprail::Context;
using u64 = warprail_u64;

#define WANT(CONDITION) \
  if (!(CONDITION)) return __LINE__

// Each call has a function to itself, which keeps the time to compile short.
template <class Call>
__device__ __attribute__((noinline)) auto apart(const Call& call) {
  return call();
}
#define CALL(NAME, ...) apart([&] { return NAME(ctx, __VA_ARGS__); })

// Every call is refused, since `word` is outside the heaps.
__device__ int check_failure_values(const Context& ctx, u64* word) {
  constexpr size_t kNone = ~size_t{0};
  int* narrow = reinterpret_cast<int*>(word);
  size_t indices[2];
  WANT(CALL(shmem_test_lock, word) == 1);
  WANT(CALL(shmem_wait_until_any, word, 2, nullptr, SHMEM_CMP_EQ, 0) == kNone);
  WANT(CALL(shmem_test_any, word, 2, nullptr, SHMEM_CMP_EQ, 0) == kNone);
  WANT(CALL(shmem_wait_until_some, word, 2, indices, nullptr, SHMEM_CMP_EQ, 0) == 0);
  WANT(CALL(shmem_test_some, word, 2, indices, nullptr, SHMEM_CMP_EQ, 0) == 0);
  WANT(CALL(shmem_test, word, SHMEM_CMP_EQ, 0) == 0);
  for (int cmp = SHMEM_CMP_EQ; cmp <= SHMEM_CMP_LE; ++cmp) {
    for (u64 value = cmp == SHMEM_CMP_GE; value < 3; ++value) {
      const u64 got = CALL(shmem_signal_wait_until, word, cmp, value);
      WANT(warprail::detail::compare(got, cmp, value) == 0);
    }
  }
  for (int expected = -1; expected <= 1; ++expected) {
    WANT(CALL(shmem_atomic_compare_swap, narrow, expected, 7, 0) != expected);
  }
  WANT(CALL(shmem_atomic_swap, narrow, 1, 0) == 1);
  WANT(CALL(shmem_atomic_fetch_or, word, 4, 0) == 4);
  WANT(CALL(shmem_atomic_fetch_and, word, ~4ull, 0) == 0);
  WANT(CALL(shmem_atomic_fetch_inc, narrow, 0) == 0x7fffffff);
  WANT(CALL(shmem_atomic_fetch_add, word, 1, 0) == ~0ull);
  WANT(CALL(shmem_atomic_fetch_add, narrow, -1, 0) == 0);
  return 0;
}

// Gives the line of the first wrong value.
extern "C" __global__ void __launch_bounds__(32) failure_values(Context ctx, u64* word, int* line) {
  *line = check_failure_values(ctx, word);
}

// Each block repeats one call until it succeeds, which with words[0] at 0 and the lock words[1]
// held it never does. Its outcome is 1 if it takes a failure for success, and 2 if it gives up.
extern "C" __global__ void __launch_bounds__(32) retry(Context ctx, u64* words, int* outcomes) {
  const u64 end = warprail::detail::now_ns() + 20000000000;
  const auto succeeds = [&] {
    switch (blockIdx.x) {
      case 0:
        return CALL(shmem_test_lock, words + 1) == 0;
      case 1:
        return CALL(shmem_atomic_compare_swap, words + 1, 0, 1, 0) == 0;
      case 2:
        return CALL(shmem_test, words, SHMEM_CMP_NE, 0) != 0;
      case 3:
        return CALL(shmem_signal_fetch, words) != 0;
      default:
        return CALL(shmem_wait_until_any, words, 1, nullptr, SHMEM_CMP_NE, 0) == 0;
    }
  };
  while (!succeeds()) {
    if (warprail::detail::now_ns() > end) return void(outcomes[blockIdx.x] = 2);
    warprail::detail::sleep_ns(1000);
  }
  outcomes[blockIdx.x] = 1;
}

extern "C" __global__ void __launch_bounds__(32)
    wait_for(Context ctx, u64* word, u64 value, int* status) {
  *status = shmem_wait_until(ctx, word, SHMEM_CMP_GE, value);
}

extern "C" __global__ void __launch_bounds__(32) synchronise(Context ctx, int* status) {
  *status = shmem_sync_all(ctx);
}

extern "C" __global__ void __launch_bounds__(32) add_up(Context ctx, u64* word, int* status) {
  *status = shmem_sum_reduce(ctx, shmem_team_world(ctx), word, word, 1);
}

extern "C" __global__ void __launch_bounds__(32)
    put_page(Context ctx, u64* words, int pe, int* status) {
  const u64 page[] = {1, 2};
  const int first[] = {0};
  *status = shmem_put_pages(ctx, words, page, 2, first, first, 1, pe);
}

// Has later kernels take a mapped PE's device heap for another GPU's.
extern "C" __global__ void __launch_bounds__(32) move_to_other_gpu(Context ctx, int pe, int*) {
  warprail::detail::directory(ctx.ring)->peers[pe].device &= ~1ull;
}

// Sets a bit for each signal to pe that only a fence of this GPU precedes: one alone, one after
// data for the device heap, and one after data for the host heap.
extern "C" __global__ void __launch_bounds__(32)
    fence_scopes(Context ctx, u64* device, u64* host, int pe, int* bits) {
  using namespace warprail::detail;
  const u64 value = 0;
  const auto local = [&](u64* dest, u64 bytes) -> int {
    Put put;
    check(ctx, dest, &value, bytes, pe, {true, device, 1, false}, put);
    return within_this_gpu(Peer(ctx.ring, pe), put);
  };
  *bits = local(nullptr, 0) | local(device + 1, 8) << 1 | local(host, 8) << 2;
}

// Two PEs pass a count back and forth in words[1], and signal in words[0]: in odd rounds with the
// data, and in even ones after a fence.
extern "C" __global__ void __launch_bounds__(32)
    rally(Context ctx, u64* words, u64 rounds, int* wrong) {
  const int me = shmem_my_pe(ctx);
  for (u64 round = 1; round <= rounds && *wrong == 0; ++round) {
    if (round / 2 % 2 == static_cast<u64>(me)) {
      *wrong =
          CALL(shmem_signal_wait_until, words, SHMEM_CMP_GE, round) < round || words[1] < round;
    } else if (round % 2 == 1) {
      CALL(shmem_put_signal, words + 1, &round, 1, words, round, SHMEM_SIGNAL_SET, 1 - me);
    } else {
      CALL(shmem_p, words + 1, round, 1 - me);
      shmem_fence(ctx);
      CALL(shmem_signal_set, words, round, 1 - me);
    }
  }
}

// Fails, and then repeats a put-with-signal until the host's acknowledgement lets it through.
// Counts the rounds in which that put has left out its data.
extern "C" __global__ void __launch_bounds__(32)
    retry_put(Context ctx, u64* dest, u64* source, u64* signal, u64 rounds, int* wrong) {
  const u64 end = warprail::detail::now_ns() + 20000000000;
  const volatile u64* theirs = static_cast<u64*>(shmem_ptr(ctx, dest, 1));
  for (u64 round = 1; round <= rounds; ++round) {
    CALL(shmem_p, dest, round, 99);
    for (int i = 0; i < 8; ++i) source[i] = round;
    while (CALL(shmem_put_signal, dest, source, 8, signal, round, SHMEM_SIGNAL_SET, 1) !=
           WARPRAIL_OK) {
      if (warprail::detail::now_ns() > end) return;
    }
    *wrong += theirs[0] != round || theirs[7] != round;
  }
}
