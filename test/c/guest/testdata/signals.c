// Handlers that need much stack, and have no SA_ONSTACK, run amid the library's work.
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "check.h"

static const int kinds[] = {SIGALRM, SIGUSR1, SIGUSR2, SIGCHLD, SIGPROF, SIGURG, SIGPIPE, SIGINT};
enum { kKinds = sizeof kinds / sizeof kinds[0], kRounds = 300 };
static long caught[NSIG], strays, counter;
static int stop;
static __thread int ours;

static void handle(int signal) {
  volatile char pad[96 << 10];
  for (size_t i = 0; i < sizeof pad; i += 64) pad[i] = (char)0xa5;
  __atomic_fetch_add(ours ? &caught[signal] : &strays, 1, __ATOMIC_RELAXED);
}

static void* pester(void* arg) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, NULL);
  for (int i = 0; !__atomic_load_n(&stop, __ATOMIC_RELAXED); i++, usleep(100)) {
    kill(getpid(), kinds[i % kKinds]);
  }
  return arg;
}

static sigjmp_buf landing;
static void leap(int signal) { siglongjmp(landing, signal); }

static int all_caught(void) {
  for (int i = 0; i < kKinds; i++) {
    if (__atomic_load_n(&caught[kinds[i]], __ATOMIC_RELAXED) < 5) return 0;
  }
  return 1;
}

int main(void) {
  ours = 1;
  signal(SIGUSR2, handle);  // which is also the library's report signal
  sigset_t mask, after;
  sigemptyset(&mask);
  sigaddset(&mask, SIGCHLD);
  sigprocmask(SIG_BLOCK, &mask, NULL);
  shmem_init();
  sigprocmask(SIG_UNBLOCK, &mask, &after);
  CHECK(sigismember(&after, SIGCHLD) && !sigismember(&after, SIGINT));
  for (int i = 0; i < kKinds; i++) {
    if (kinds[i] != SIGUSR2) sigaction(kinds[i], &(struct sigaction){.sa_handler = handle}, NULL);
  }

  pthread_t other;
  pthread_create(&other, NULL, pester, NULL);
  static int mine, all;
  long rounds = 0;
  for (; !all; rounds++) {
    // While this thread blocks them, the system offers the signals to the library's threads.
    sigfillset(&mask);
    if (rounds % 4 == 0) sigprocmask(SIG_BLOCK, &mask, &after);
    shmem_free(shmem_malloc(1 << 16));
    if (rounds % 4 == 0) sigprocmask(SIG_SETMASK, &after, NULL);
    CHECK(shmem_long_atomic_fetch_inc(&counter, next_pe()) == rounds);
    mine = rounds >= kRounds && all_caught();
    shmem_int_min_reduce(SHMEM_TEAM_WORLD, &all, &mine, 1);
  }
  __atomic_store_n(&stop, 1, __ATOMIC_RELAXED);
  pthread_join(other, NULL);
  shmem_barrier_all();
  CHECK(counter == rounds && strays == 0);

  signal(SIGSEGV, leap);
  if (sigsetjmp(landing, 1) == 0) {
    *(volatile int*)(uintptr_t)(counter - rounds) = 1;
    CHECK(!"the fault was handled");
  }
  shmem_finalize();
  return 0;
}
