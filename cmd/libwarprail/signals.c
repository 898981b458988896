// Keeps the host program's signal handlers working, though they need not ask for SA_ONSTACK.
//
// Such a handler runs on whatever stack its thread is using, and a goroutine's is too small. So the
// threads that Go starts take no signals but their own faults, and the goroutine on which a thread
// of the program runs Go gets a large stack, which the build keeps from shrinking.
//
// Go unblocks SIGCHLD and SIGPROF whenever it takes a thread over, and SIGSTKFLT, which Linux never
// sends. That one is left pending beforehand, and its handler puts the mask back.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>

#include "calls.h"
#include "sanitizer.h"

static void block_all_but_faults(int signal, siginfo_t* info, void* context) {
  (void)signal, (void)info;
  const int before = errno;
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
  sigset_t* mask = &((ucontext_t*)context)->uc_sigmask;
  for (int other = 1; other < NSIG; other++) sigaddset(mask, other);  // refuses the C library's own
  for (size_t i = 0; i < sizeof faults / sizeof faults[0]; i++) sigdelset(mask, faults[i]);
  errno = before;
}

static void catch_takeovers(void) {
  struct sigaction action = {.sa_sigaction = block_all_but_faults,
                             .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
  sigfillset(&action.sa_mask);
  sigaction(SIGSTKFLT, &action, NULL);
}

static void block_all(sigset_t* before) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, before);
}

// The thread must have blocked SIGSTKFLT.
static void expect_takeover(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, catch_takeovers);
  pthread_kill(pthread_self(), SIGSTKFLT);
}

typedef struct {
  void* (*run)(void*);
  void* arg;
} start;

static void* begin(void* given) {
  const start s = *(start*)given;
  free(given);
  expect_takeover();
  wr_suspend_race_checks();
  void* result = s.run(s.arg);
  wr_resume_race_checks();
  return result;
}

// The linker sends here the calls that are made in this library, which are the Go runtime's.
int __real_pthread_create(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*);
int __wrap_pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*),
                          void* arg) {
  start* s = malloc(sizeof *s);
  if (s == NULL) return EAGAIN;
  *s = (start){run, arg};
  // A sanitizer in the executable stores to its globals as a thread starts, and shmem_init may have
  // made those read-only. So both threads must take SIGSEGV, which Go has blocked for this call.
  sigset_t before, all_but_segv;
  sigfillset(&all_but_segv);
  sigdelset(&all_but_segv, SIGSEGV);
  pthread_sigmask(SIG_SETMASK, &all_but_segv, &before);
  sigdelset(&before, SIGSEGV);
  const int failure = __real_pthread_create(thread, attributes, begin, s);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (failure != 0) free(s);
  return failure;
}

void wr_adopt_thread(void) {
  static __thread bool adopted;
  if (WR_MOSTLY(adopted)) return;
  sigset_t before;
  block_all(&before);
  expect_takeover();
  goPrepareThread();
  adopted = true;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static sem_t reports;

static void ask_for_report(int signal) {
  (void)signal;
  const int before = errno;
  sem_post(&reports);
  errno = before;
}

__attribute__((constructor)) static void prepare_reports(void) { sem_init(&reports, 0, 0); }

void wr_catch_report_signal(int signal) {
  struct sigaction action;
  if (sigaction(signal, NULL, &action) != 0 || action.sa_handler != SIG_DFL) return;
  action = (struct sigaction){.sa_handler = ask_for_report, .sa_flags = SA_ONSTACK | SA_RESTART};
  sigaction(signal, &action, NULL);
}

void wr_await_report(void) {
  while (sem_wait(&reports) != 0) continue;
}
