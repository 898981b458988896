/* Two PEs' latencies and rates through OpenSHMEM 1.4, for any library that has it. For each test
   PE 0 prints a line with its name, its unit and the figure of each repeat. Wrong data ends the
   job.

   Arguments: REPEATS [TEST...] */
#define _POSIX_C_SOURCE 200809L
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef unsigned long word;

/* The arrays have 64 MiB. Scattered puts cover the first 16 MiB, as in `warprail bench rate`. */
enum { WORDS = 1 << 23, SCATTERED = 1 << 21, MEBIBYTE = 1 << 17 };
static const double repeat_seconds = 0.05;

static int me;
static word *inbox, *outbox, *flag;
static word trials;

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

static void require(int holds, const char* otherwise) {
  if (holds) return;
  fprintf(stderr, "PE %d: %s\n", me, otherwise);
  shmem_global_exit(1);
}

/* What this trial sends to element i. No earlier trial sent the same. */
static word sent(size_t i) { return (trials << 32 | i) * 0x9e3779b97f4a7c15ul; }

static void check(size_t i) { require(inbox[i] == sent(i), "wrong data arrived"); }

/* A permutation of the indices below SCATTERED. */
static size_t scatter(size_t i) {
  i = (i + trials) * 0x9e3779b1 % SCATTERED;
  return (i ^ i >> 11) * 0x85ebca6b % SCATTERED;
}

/* Each test makes n operations, checks them, and gives PE 0 the seconds. */

static double put_quiet(size_t n) {
  const double start = now();
  for (size_t i = 0; me == 0 && i < n; ++i) {
    shmem_ulong_p(inbox + i, sent(i), 1);
    shmem_quiet();
  }
  const double seconds = now() - start;
  shmem_barrier_all();
  for (size_t i = 0; me == 1 && i < n; ++i) check(i);
  return seconds;
}

static double round_trip(size_t n) {
  const double start = now();
  for (size_t i = 0; i < n; ++i) {
    if (me == 0) shmem_ulong_p(flag, sent(i), 1);
    shmem_ulong_wait_until(flag, SHMEM_CMP_EQ, sent(i));
    if (me == 1) shmem_ulong_p(flag, sent(i), 0);
  }
  return now() - start;
}

/* Eight more follow, each of which must deliver a put. */
static double barrier(size_t n) {
  const double start = now();
  for (size_t i = 0; i < n; ++i) shmem_barrier_all();
  const double seconds = now() - start;
  for (size_t i = 0; i < 8; ++i) {
    shmem_ulong_p(inbox + i, sent(i), 1 - me);
    shmem_barrier_all();
    check(i);
  }
  return seconds;
}

static double put_rate(size_t n) {
  const double start = now();
  for (size_t i = 0; me == 0 && i < n; ++i) {
    const size_t at = scatter(i);
    shmem_ulong_p(inbox + at, sent(at), 1);
  }
  shmem_quiet();
  const double seconds = now() - start;
  shmem_barrier_all();
  for (size_t i = 0; me == 1 && i < n; ++i) check(scatter(i));
  return seconds;
}

static double bandwidth(size_t n) {
  for (size_t i = 0; me == 0 && i < n * MEBIBYTE; ++i) outbox[i] = sent(i);
  shmem_barrier_all();
  const double start = now();
  for (size_t at = 0; me == 0 && at < n * MEBIBYTE; at += MEBIBYTE) {
    shmem_putmem_nbi(inbox + at, outbox + at, MEBIBYTE * sizeof(word), 1);
  }
  shmem_quiet();
  const double seconds = now() - start;
  shmem_barrier_all();
  for (size_t i = 0; me == 1 && i < n * MEBIBYTE; ++i) check(i);
  return seconds;
}

static const struct test {
  const char *name, *unit;
  double (*run)(size_t n);
  size_t fewest, most;
  double each; /* what one operation adds to a rate, or 0 for a time */
} tests[] = {
    {"put-quiet", "us", put_quiet, 16, SCATTERED, 0},
    {"round-trip", "us", round_trip, 16, SCATTERED, 0},
    {"barrier", "us", barrier, 16, SCATTERED, 0},
    {"put-rate", "M/s", put_rate, 1024, SCATTERED, 1e-6},
    {"put-bandwidth", "GB/s", bandwidth, WORDS / MEBIBYTE, WORDS / MEBIBYTE, 1048576e-9},
};

static double trial(const struct test* test, size_t n) {
  ++trials;
  shmem_barrier_all();
  return test->run(n);
}

/* Tells both PEs whether PE 0 found a trial long enough. */
static int long_enough(double seconds) {
  word* verdict = flag + 16;
  if (me == 0) shmem_ulong_p(verdict, *verdict = seconds >= repeat_seconds, 1);
  shmem_barrier_all();
  return *verdict;
}

/* The warm-up doubles the count until two trials in a row are long enough. */
static void measure(const struct test* test, int repeats) {
  size_t n = test->fewest;
  while (!(long_enough(trial(test, n)) && long_enough(trial(test, n))) && n < test->most) n *= 2;
  if (me == 0) printf("%s %s", test->name, test->unit);
  for (int i = 0; i < repeats; ++i) {
    const double seconds = trial(test, n);
    if (me == 0) printf(" %.6g", test->each ? n * test->each / seconds : seconds * 1e6 / n);
  }
  if (me == 0) printf("\n");
  fflush(stdout);
}

int main(int argc, char** argv) {
  shmem_init();
  me = shmem_my_pe();
  const int repeats = argc > 1 ? atoi(argv[1]) : 0;
  require(repeats > 0, "the first argument is the number of repeats");
  require(shmem_n_pes() == 2, "this benchmark needs 2 PEs");
  inbox = shmem_align(256, WORDS * sizeof(word));
  outbox = shmem_align(256, WORDS * sizeof(word));
  flag = shmem_align(256, 256);
  require(inbox && outbox && flag, "the heap is too small: it must hold 129 MiB");
  memset(inbox, 0, WORDS * sizeof(word));
  *flag = 0;

  for (size_t t = 0; t < sizeof tests / sizeof *tests; ++t) {
    int chosen = argc == 2;
    for (int i = 2; i < argc; ++i) chosen |= strcmp(argv[i], tests[t].name) == 0;
    if (chosen) measure(&tests[t], repeats);
  }
  shmem_finalize();
}
