// Has other threads repeat their stores to the globals while those are read-only, by catching
// SIGSEGV.
//
// The kernel picks a fault's handler only when the thread next runs, which can be long after the
// fault. So the program gets SIGSEGV back only once every thread is known to have no fault on its
// way.
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "globals.h"

static const wr_globals* guarded;
static struct sigaction programs_action;

static void pass_on(int signal, siginfo_t* info, void* context) {
  const bool sent = info->si_code <= 0;
  if (programs_action.sa_handler == SIG_IGN && sent) return;
  if (programs_action.sa_handler == SIG_DFL || programs_action.sa_handler == SIG_IGN) {
    sigaction(signal, &programs_action, NULL);  // the fault comes again, and ends the process
    if (sent) raise(signal);
  } else if (programs_action.sa_flags & SA_SIGINFO) {
    programs_action.sa_sigaction(signal, info, context);
  } else {
    programs_action.sa_handler(signal);
  }
}

static void retry_store(int signal, siginfo_t* info, void* context) {
  const int before = errno;
  if (info->si_code > 0 && wr_globals_offset(guarded, (uintptr_t)info->si_addr, 1) != WR_NOWHERE) {
    syscall(SYS_sched_yield);
  } else {
    pass_on(signal, info, context);
  }
  errno = before;
}

// ThreadSanitizer runs a handler from one of its own, which stores to the globals if the sanitizer
// is part of the executable. So the kernel is given retry_store itself.
static void bypass_sanitizer(void) {
  struct {
    void (*handler)(int, siginfo_t*, void*);
    unsigned long flags, restorer, mask;
  } action;  // as the kernel has it on x86-64 and arm64
  if (syscall(SYS_rt_sigaction, SIGSEGV, NULL, &action, sizeof action.mask) != 0) return;
  action.handler = retry_store;
  syscall(SYS_rt_sigaction, SIGSEGV, &action, NULL, sizeof action.mask);
}

void wr_begin_retrying_stores(const wr_globals* globals) {
  struct sigaction action;
  sigaction(SIGSEGV, NULL, &action);
  if (action.sa_sigaction == retry_store) return;  // an earlier end has failed
  guarded = globals;
  programs_action = action;
  // SIGSEGV stays unblocked, since another signal's handler may interrupt this one and store too.
  action.sa_sigaction = retry_store;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  sigdelset(&action.sa_mask, SIGSEGV);
  sigaction(SIGSEGV, &action, NULL);
  bypass_sanitizer();
}

typedef struct {
  int id;     // in /proc
  bool idle;  // asleep until an event, or gone; a fault that was pending would have woken it
  unsigned long ticks;  // of CPU time
} thread_state;

static int read_thread(int id, thread_state* thread) {
  char text[1024];
  snprintf(text, sizeof text, "/proc/self/task/%d/stat", id);
  *thread = (thread_state){.id = id, .idle = true};
  const int fd = open(text, O_RDONLY | O_CLOEXEC);
  const ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof text - 1);
  const int failure = errno;
  if (fd >= 0) close(fd);
  if (length <= 0) return length == 0 || failure == ENOENT || failure == ESRCH ? 0 : failure;
  text[length] = '\0';
  char state;
  unsigned long user, system;
  const char* after_name = strrchr(text, ')');
  if (after_name == NULL ||
      sscanf(after_name, ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %lu %lu", &state, &user,
             &system) != 3) {
    return EPROTO;
  }
  thread->idle = strchr("RDTt", state) == NULL;
  thread->ticks = user + system;
  return 0;
}

// Waits until a thread has been seen idle, or has run for longer than a fault takes to arrive. That
// is microseconds of its own CPU time, and three more ticks in two rounded counts are at least 10
// ms.
static int await_thread(thread_state first) {
  enum { kTicks = 3, kPollMicroseconds = 200 };
  int failure = 0;
  for (thread_state now = first; failure == 0 && !now.idle && now.ticks - first.ticks < kTicks;) {
    usleep(kPollMicroseconds);
    failure = read_thread(first.id, &now);
  }
  return failure;
}

static int await_other_threads(void) {
  char self[64] = "";  // gettid differs if /proc is that of another PID namespace
  if (readlink("/proc/thread-self", self, sizeof self - 1) < 0) return errno;
  const int own_id = atoi(basename(self));
  struct dirent** names;
  const int count = scandir("/proc/self/task", &names, NULL, NULL);
  if (count < 0) return errno;
  thread_state* threads = calloc((size_t)count, sizeof *threads);
  int failure = threads == NULL ? ENOMEM : 0, others = 0;
  for (int i = 0; i < count; i++) {  // all are read first, so that their waits overlap
    const int id = atoi(names[i]->d_name);
    if (failure == 0 && id != 0 && id != own_id) failure = read_thread(id, &threads[others++]);
    free(names[i]);
  }
  for (int i = 0; failure == 0 && i < others; i++) failure = await_thread(threads[i]);
  free(threads);
  free(names);
  return failure;
}

int wr_end_retrying_stores(void) {
  const int failure = await_other_threads();
  if (failure == 0) sigaction(SIGSEGV, &programs_action, NULL);
  return failure;
}
