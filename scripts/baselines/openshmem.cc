// The host's tests of `warprail bench ipc`, on Open MPI's OpenSHMEM. Start it with oshrun -n 2.
#include <shmem.h>

#include <chrono>

#include "cases.h"

namespace {

int me, peer;
u64 *inbox, *outbox;
unsigned long* flag;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void fill(u64* data, u64 words, u64 seed, u64 flip) {
  for (u64 i = 0; i < words; ++i) data[i] = word(seed, i) ^ flip;
}

void check(u64 i, u64 seed) {
  if (inbox[i] != word(seed, i)) die("wrong data arrived in word " + std::to_string(i));
}

// OpenSHMEM 1.4 has no put with signal, so a fence stands between the two.
double round_trips(u64 count, u64 my_seed, u64 peer_seed) {
  const auto send = [&](u64 i) {
    shmem_ulong_p(inbox + i, word(my_seed, i), peer);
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

double lead(const Case& c, u64 seed) {
  const u64 step = c.bytes / 8, words = c.words();
  const double start = now();
  if (c.test == "put-bandwidth") {
    for (u64 at = 0; at < words; at += step) shmem_putmem_nbi(inbox + at, outbox + at, c.bytes, 1);
  } else if (c.test == "get-bandwidth") {
    for (u64 at = 0; at < words; at += step) shmem_getmem_nbi(inbox + at, outbox + at, c.bytes, 1);
  } else if (c.test == "put-quiet") {
    for (u64 i = 0; i < words; ++i) {
      shmem_ulong_p(inbox + i, word(seed, i), 1);
      shmem_quiet();
    }
  } else {
    die("unknown test " + c.test);
  }
  shmem_quiet();
  return now() - start;
}

double trial(const Case& c, u64 number) {
  if (c.blocks != 0) die("OpenSHMEM has no kernels: use --initiator host");
  const u64 my_seed = seed_of(number, me), peer_seed = seed_of(number, peer), words = c.words();
  const bool bounces = c.test == "round-trip";
  const bool takes = bounces || me == (c.test == "get-bandwidth" ? 0 : 1);
  if (takes) fill(inbox, words, peer_seed, ~u64{0});
  if (!takes) fill(outbox, words, my_seed, 0);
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

}  // namespace

int main(int argc, char** argv) {
  const std::vector<Case> cases = read_cases(argc, argv);
  shmem_init();
  if (shmem_n_pes() != 2) die("this baseline needs 2 PEs");
  me = shmem_my_pe(), peer = 1 - me;
  inbox = static_cast<u64*>(shmem_align(256, 8 * most_words(cases)));
  outbox = static_cast<u64*>(shmem_align(256, 8 * most_words(cases)));
  flag = static_cast<unsigned long*>(shmem_align(256, 8));
  if (!inbox || !outbox || !flag) die("the heap is too small: raise SHMEM_SYMMETRIC_HEAP_SIZE");
  measure(cases, "Open MPI " OPEN_MPI_VERSION, me, trial);
  shmem_finalize();
}
