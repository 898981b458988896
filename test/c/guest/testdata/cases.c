// Each argument names a case.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "check.h"

static long word, lock, initialised = 42, several[4] = {0, 7, 0, 7};
static uint64_t flag;
#ifndef UNTOUCHED
#define UNTOUCHED 1
#endif
static char untouched[UNTOUCHED];

static int in_child(void (*body)(void)) {
  const pid_t child = fork();
  if (child == 0) body(), exit(0);
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
  return WEXITSTATUS(status);
}

static void change_globals(void) {
  CHECK(word == 7 && initialised == 42);
  word = initialised = 0;
}

static void put_word(void) { shmem_long_p(&word, 1, 0); }

static void forks(void) {
  shmem_long_p(&word, 7, next_pe());
  shmem_barrier_all();
  CHECK(in_child(change_globals) == 0 && word == 7 && initialised == 42);
  CHECK(shmem_my_pe() != 0 || in_child(put_word) == 1);
  CHECK(system("true") == 0);
  shmem_barrier_all();
  CHECK(shmem_long_g(&word, next_pe()) == 7);
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  CHECK(usage.ru_maxrss < 256 << 10 && shmem_char_g(&untouched[sizeof untouched - 1], 0) == 0);
}

// Go gives a thread an alternate signal stack when it first runs there.
static void* entered_go(void) {
  stack_t stack;
  sigaltstack(NULL, &stack);
  return stack.ss_flags & SS_DISABLE ? NULL : &word;
}

static void* one_sided(void* heap) {
  char bytes[5000] = {1};
  const int pe = next_pe();
  shmem_putmem(heap, bytes, sizeof bytes, pe);
  shmem_fence();
  shmem_putmem_signal(heap, bytes, 100, &flag, 1, SHMEM_SIGNAL_ADD, pe);
  shmem_char_iput(heap, bytes, 2, 3, 10, pe);
  shmem_long_p(&word, 3, pe);
  shmem_quiet();
  shmem_getmem(bytes, heap, sizeof bytes, pe);
  CHECK(shmem_long_atomic_swap(&word, 4, pe) == 3 && shmem_long_g(&word, pe) == 4);
  shmem_long_wait_until(&initialised, SHMEM_CMP_EQ, 42);
  if (shmem_my_pe() == 0) shmem_set_lock(&lock), shmem_clear_lock(&lock);
  size_t indices[4];
  CHECK(shmem_long_test_any(several, 4, NULL, SHMEM_CMP_EQ, 8) == SIZE_MAX);
  CHECK(shmem_long_wait_until_any(several, 4, NULL, SHMEM_CMP_EQ, 7) % 2 == 1);
  CHECK(shmem_long_test_some(several, 4, indices, NULL, SHMEM_CMP_EQ, 7) == 2);
  CHECK(shmem_long_test_all(several, 4, NULL, SHMEM_CMP_LE, 7));
  return entered_go();
}

static void* barrier(void* arg) {
  (void)arg;
  shmem_barrier_all();
  return entered_go();
}

static int on_new_thread(void* (*body)(void*), void* arg) {
  pthread_t thread;
  void* entered;
  pthread_create(&thread, NULL, body, arg);
  pthread_join(thread, &entered);
  return entered != NULL;
}

static void paths(void) {
  const int one = on_new_thread(one_sided, shmem_malloc(5000));
  int all = 1;  // a barrier that waits long goes to sleep in Go
  for (int i = 0; i < 200; i++) all &= on_new_thread(barrier, NULL);
  if (shmem_my_pe() == 0) printf("in Go: one-sided %d, barriers %d\n", one, all);
}

// The put arrives, and wakes its target, though its PE makes no further call.
static void progress(void) {
  usleep(200000);
  if (shmem_my_pe() == 1) shmem_long_wait_until(&word, SHMEM_CMP_EQ, 5), shmem_long_p(&word, 6, 0);
  if (shmem_my_pe() == 0) usleep(50000), shmem_long_p(&word, 5, 1);
  for (int i = 0; shmem_my_pe() == 0 && *(volatile long*)&word != 6; i++, usleep(1000)) {
    CHECK(i < 30000);
  }
}

enum { kThreads = 3, kWords = 40000 };
static long* flooded;

static void* flood_part(void* arg) {
  for (long i = (long)arg; i < kWords; i += kThreads) shmem_long_p(flooded + i, -1, next_pe());
  shmem_fence();
  for (long i = (long)arg; i < kWords; i += kThreads) shmem_long_p(flooded + i, i + 1, next_pe());
  shmem_fence();
  shmem_long_atomic_inc(&word, next_pe());
  return NULL;
}

// More short puts than their queue holds, from several threads, keep to their fences.
static void flood(void) {
  pthread_t threads[kThreads];
  flooded = shmem_calloc(kWords, sizeof(long));
  for (long i = 0; i < kThreads; i++) pthread_create(&threads[i], NULL, flood_part, (void*)i);
  shmem_long_wait_until(&word, SHMEM_CMP_EQ, kThreads);
  for (long i = 0; i < kWords; i++) CHECK(flooded[i] == i + 1);
  for (int i = 0; i < kThreads; i++) pthread_join(threads[i], NULL);
}

// Members come at odd times, so that some meet in C and others in Go.
static void barriers(void) {
  srand((unsigned)shmem_my_pe());
  for (long round = 1; round <= 60; round++) {
    if (rand() % (4 * shmem_n_pes()) == 0) usleep(8000);
    shmem_long_p(&word, round, next_pe());
    shmem_barrier_all();
    CHECK(word == round);
    shmem_sync_all();
  }
}

static void* count_up(void* arg) {
  for (; !*(volatile uint64_t*)&flag; ++*(long*)arg) ++*(volatile long*)&word;
  return NULL;
}

// No other thread's store to a global is lost while the globals move, and they outlive the job.
static void again(void) {
  long stores = 0;
  pthread_t thread;
  pthread_create(&thread, NULL, count_up, &stores);
  shmem_finalize();
  setenv("SHMEM_SYMMETRIC_SIZE", " 1m", 1);
  setenv("WARPRAIL_LOG", "error", 1);
  shmem_init();
  flag = 1;
  pthread_join(thread, NULL);
  CHECK(word == stores && shmem_long_g(&initialised, next_pe()) == 42);
  CHECK(shmem_malloc(1 << 20) != NULL && shmem_malloc(1) == NULL);
}

static void wait_for_ever(void) { shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1); }

static void global_exit(int status) {
  printf("unflushed");
  shmem_barrier_all();
  if (shmem_my_pe() == 1) shmem_global_exit(status);
  if (shmem_my_pe() == 2) pause();
  wait_for_ever();
}

static void exit_0(void) { global_exit(0); }
static void exit_5(void) { global_exit(5); }
static void all_fail(void) { shmem_long_p(&word, 1, 99); }
static void disagree(void) { shmem_my_pe() == 1 ? shmem_sync_all() : shmem_barrier_all(); }
static void crash(void) { shmem_my_pe() == 1 ? (void)raise(SIGSEGV) : wait_for_ever(); }

static void no_finalize(void) {
  if (shmem_my_pe() == 1) usleep(300000), printf("%ld", shmem_long_g(&initialised, 0));
  exit(0);
}

static void* wait_in_vain(void* arg) { return wait_for_ever(), arg; }

static void clean_up(void) {
  shmem_barrier_all();
  shmem_finalize();
}

static void busy_exit(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, wait_in_vain, NULL);
  usleep(50000);
  exit(0);
}

static void* sync_shared(void* arg) {
  for (int i = 0; i < 500; i++) shmem_team_sync(SHMEM_TEAM_SHARED);
  return arg;
}

static void two_teams(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, sync_shared, NULL);
  for (int i = 0; i < 500; i++) shmem_team_sync(SHMEMX_TEAM_NODE);
  pthread_join(thread, NULL);
}

static void ignore(int code, const char* message, void* arg) {
  (void)code, (void)message, (void)arg;
}

// One member's bad call fails on all, changes nothing, and leaves them in step.
static void in_step(void) {
  static long source = 100, dest;
  const int first = shmem_my_pe() == 0;
  shmemx_set_error_handler(ignore, NULL);
  CHECK(shmem_long_sum_reduce(SHMEM_TEAM_WORLD, first ? NULL : &dest, &source, 1) != 0);
  CHECK(shmem_long_alltoalls(SHMEM_TEAM_WORLD, &dest, &source, !first, 1, 0) != 0);
  CHECK(shmem_long_broadcast(SHMEM_TEAM_WORLD, &dest, &source, first, 0) != 0 && dest == 0);
  source = 200;
  CHECK(shmem_long_sum_reduce(SHMEM_TEAM_WORLD, &dest, &source, 1) == 0);
  CHECK(dest == 200 * shmem_n_pes());
  dest = 0;
  shmemx_set_error_handler(NULL, NULL);
}

static void report(void) {
  if (shmem_my_pe() == 0) return wait_for_ever();
  usleep(300000);
  raise(SIGUSR2);
  usleep(1000000);
  shmem_long_p(&word, 1, 0);
}

int main(int count, char** args) {
#define CASE(name) \
  { #name, name }
  const struct {
    const char* name;
    void (*run)(void);
  } cases[] = {CASE(forks),    CASE(paths),       CASE(progress),  CASE(flood),
               CASE(barriers), CASE(again),       CASE(exit_0),    CASE(exit_5),
               CASE(crash),    CASE(no_finalize), CASE(report),    CASE(all_fail),
               CASE(disagree), CASE(busy_exit),   CASE(two_teams), CASE(in_step)};
  if (strcmp(args[1], "busy_exit") == 0) atexit(clean_up);
  shmem_init();
  for (int arg = 1; arg < count; arg++) {
    size_t i = 0;
    while (strcmp(cases[i].name, args[arg]) != 0) CHECK(++i < sizeof cases / sizeof cases[0]);
    cases[i].run();
    shmem_barrier_all();
    word = 0, flag = 0;
    shmem_barrier_all();
  }
  shmem_finalize();
  return 0;
}
