// The way into Go, and what becomes of a call that fails.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "calls.h"
#include "sanitizer.h"

wr_state wr;

static __thread int depth;  // of this thread's calls into Go
static __thread char* kept_message;

static pthread_mutex_t handling = PTHREAD_MUTEX_INITIALIZER;
static warprail_error_handler handler;
static void* handler_arg;

void warprail_on_error(warprail_error_handler replacement, void* arg) {
  pthread_mutex_lock(&handling);
  __atomic_store_n(&handler, replacement, __ATOMIC_RELEASE);
  handler_arg = arg;
  pthread_mutex_unlock(&handling);
}

bool wr_has_handler(void) { return WR_LOAD(&handler) != NULL; }

bool wr_in_go(void) { return depth != 0; }

void wr_flush(void) { fflush(NULL); }

void warprail_fail(const char* call, int code, const char* format, ...) {
  char message[4096];
  int at = wr.job.size == 0
               ? snprintf(message, sizeof message, "%.200s: ", call)
               : snprintf(message, sizeof message, "PE %d: %.200s: ", wr.job.rank, call);
  va_list values;
  va_start(values, format);
  vsnprintf(message + at, sizeof message - at, format, values);
  va_end(values);
  // Another thread is exiting and has closed the PE, so this failure must not change the exit
  // status. The sleep is bounded in case an exit handler waits for this thread.
  if (wr.exiting && !wr_on_exiting_thread() && !wr.forked) sleep(10);

  if (!wr.forked) pthread_mutex_lock(&handling);  // a child has one thread, and may find it held
  const warprail_error_handler chosen = handler;
  void* const arg = handler_arg;
  if (!wr.forked) pthread_mutex_unlock(&handling);
  if (chosen != NULL) {
    chosen(code, message, arg);
  } else if (wr.forked) {
    dprintf(STDERR_FILENO, "warprail: %s\n", message);
    _exit(EXIT_FAILURE);
  } else {
    wr_adopt_thread();
    goFail(message);
  }
}

int wr_enter(const char* call) {
  if (wr.forked) {
    return WR_FAIL(call, WARPRAIL_NOT_SUPPORTED,
                   "called in a forked child, which is no PE: only exec or exit there");
  }
  wr_adopt_thread();
  wr_suspend_race_checks();
  depth++;
  return 0;
}

void wr_keep_message(char* message) {
  free(kept_message);
  kept_message = message;
}

int wr_leave(const char* call, int code) {
  depth--;
  wr_resume_race_checks();
  if (WR_MOSTLY(code == 0)) return 0;
  char cause[3584];  // on the stack, since a handler need not return
  snprintf(cause, sizeof cause, "%s", kept_message);
  wr_keep_message(NULL);
  return WR_FAIL(call, code, "%s", cause);
}

int warprail_acknowledge(const char* call) {
  int cleared = 0;
  const int code = WR_GO(call, goAcknowledge(&cleared));
  return code != 0 ? code : cleared;
}
