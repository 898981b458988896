// Two host PEs' latencies and rates through OpenSHMEM 1.4, for any library that has it: the tests
// of `warprail bench ipc`, and those of `warprail bench versus openmpi c`. BASELINE_NAME in the
// environment names the library in the results.
#include <shmem.h>

#include <chrono>
#include <cstring>

#include "cases.h"

namespace {

// Scattered puts cover the first 16 MiB, as in `warprail bench rate`.
constexpr u64 kScatteredWords = 1 << 21;
constexpr u64 kCheckedBarriers = 8;

int me, peer;
u64 *recvbuf, *sendbuf;
unsigned long* flag;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void fill(u64* data, u64 words, u64 seed, u64 flip) {
  for (u64 i = 0; i < words; ++i) data[i] = word(seed, i) ^ flip;
}

void check(u64 i, u64 seed) {
  if (recvbuf[i] != word(seed, i)) die("wrong data arrived in word " + std::to_string(i));
}

// OpenSHMEM 1.4 has no put with signal, so a fence stands between the two.
double round_trips(u64 count, u64 my_seed, u64 peer_seed) {
  const auto send = [&](u64 i) {
    shmem_ulong_p(recvbuf + i, word(my_seed, i), peer);
    shmem_fence();
    shmem_ulong_p(flag, i + 1, peer);
  };
  double start = 0;
  for (u64 i = 0; i <= count; ++i) {
    if (i == 1) start = now();
    if (me == 0) send(i);
    shmem_ulong_wait_until(flag, SHMEM_CMP_GT, i);
    check(i, peer_seed);
    if (me == 1) send(i);
  }
  return now() - start;
}

// The flag is the payload: a PE goes on only when it holds the value that is due.
double flag_round_trips(u64 count, u64 seed) {
  const double start = now();
  for (u64 i = 0; i < count; ++i) {
    if (me == 0) shmem_ulong_p(flag, word(seed, i), 1);
    shmem_ulong_wait_until(flag, SHMEM_CMP_EQ, word(seed, i));
    if (me == 1) shmem_ulong_p(flag, word(seed, i), 0);
  }
  return now() - start;
}

// A few more barriers follow the timed ones, and each must deliver a put.
double barriers(u64 count, u64 seed) {
  const double start = now();
  for (u64 i = 0; i < count; ++i) shmem_barrier_all();
  const double seconds = now() - start;
  for (u64 i = 0; i < kCheckedBarriers; ++i) {
    shmem_ulong_p(recvbuf + i, word(seed, i), peer);
    shmem_barrier_all();
    check(i, seed);
  }
  return seconds;
}

// For each key, a permutation of the indices below kScatteredWords.
u64 scatter(u64 key, u64 i) {
  i = (i + key) * 0x9e3779b1 % kScatteredWords;
  return (i ^ i >> 11) * 0x85ebca6b % kScatteredWords;
}

double scattered_puts(u64 count, u64 seed, u64 key) {
  const double start = now();
  for (u64 i = 0; me == 0 && i < count; ++i) {
    const u64 at = scatter(key, i);
    shmem_ulong_p(recvbuf + at, word(seed, at), 1);
  }
  shmem_quiet();
  const double seconds = now() - start;
  shmem_barrier_all();
  for (u64 i = 0; me == 1 && i < count; ++i) check(scatter(key, i), seed);
  return seconds;
}

double lead(const Case& c, u64 seed) {
  const u64 step = c.bytes / 8, words = c.words();
  const double start = now();
  if (c.test == "put-bandwidth") {
    for (u64 at = 0; at < words; at += step)
      shmem_putmem_nbi(recvbuf + at, sendbuf + at, c.bytes, 1);
  } else if (c.test == "get-bandwidth") {
    for (u64 at = 0; at < words; at += step)
      shmem_getmem_nbi(recvbuf + at, sendbuf + at, c.bytes, 1);
  } else if (c.test == "put-quiet") {
    for (u64 i = 0; i < words; ++i) {
      shmem_ulong_p(recvbuf + i, word(seed, i), 1);
      shmem_quiet();
    }
  } else {
    die("unknown test " + c.test);
  }
  shmem_quiet();
  return now() - start;
}

// A trial of a test whose operations each have a word or a block of their own.
double transfers(const Case& c, u64 number) {
  const u64 my_seed = seed_of(number, me), peer_seed = seed_of(number, peer), words = c.words();
  const bool bounces = c.test == "round-trip";
  const bool takes = bounces || me == (c.test == "get-bandwidth" ? 0 : 1);
  if (takes) fill(recvbuf, words, peer_seed, ~u64{0});
  if (!takes) fill(sendbuf, words, my_seed, 0);
  *flag = 0;
  shmem_barrier_all();
  const double seconds = bounces   ? round_trips(c.count, my_seed, peer_seed)
                         : me == 0 ? lead(c, my_seed)
                                   : 0;
  shmem_barrier_all();
  for (u64 i = 0; takes && i < words; ++i) check(i, peer_seed);
  shmem_barrier_all();
  return seconds;
}

double trial(const Case& c, u64 number) {
  if (c.blocks != 0) die("OpenSHMEM has no kernels: use --initiator host");
  const u64 seed = seed_of(number, 0);
  shmem_barrier_all();
  if (c.test == "flag-round-trip") return flag_round_trips(c.count, seed);
  if (c.test == "barrier") return barriers(c.count, seed);
  if (c.test == "put-rate") return scattered_puts(c.count, seed, number);
  return transfers(c, number);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<Case> cases = read_cases(argc, argv);
  shmem_init();
  if (shmem_n_pes() != 2) die("this baseline needs 2 PEs");
  me = shmem_my_pe(), peer = 1 - me;
  const u64 bytes = 8 * std::max(most_words(cases), kScatteredWords);
  recvbuf = static_cast<u64*>(shmem_align(256, bytes));
  sendbuf = static_cast<u64*>(shmem_align(256, bytes));
  flag = static_cast<unsigned long*>(shmem_align(256, 8));
  if (!recvbuf || !sendbuf || !flag) die("the heap is too small: raise SHMEM_SYMMETRIC_HEAP_SIZE");
  std::memset(recvbuf, 0, 8 * kScatteredWords);  // so that no timed put is a page's first use
  *flag = 0;
  const char* name = std::getenv("BASELINE_NAME");
  measure(cases, name ? name : "OpenSHMEM", me, trial);
  shmem_finalize();
}
