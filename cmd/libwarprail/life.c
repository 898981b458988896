// Joining, opening and leaving the job.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "calls.h"
#include "pointer.h"

// Recursive, for an error handler or a watcher that calls the library.
static pthread_mutex_t life = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static int joins;
static __thread bool on_exiting_thread;

bool wr_on_exiting_thread(void) { return on_exiting_thread; }

char** wr_environment(void) { return environ; }

int wr_all_gather(warprail_bootstrap* bootstrap, void* mine, void* all, size_t bytes) {
  return bootstrap->all_gather(mine, all, bytes, bootstrap->arg);
}

void wr_after_fork(void) {
  wr.forked = true;
  wr.fast_pes = 0;
}

int warprail_state(void) { return WR_LOAD(&wr.state); }

// WR_GO_UNOPENED with `life` held. An error handler runs without it, since it need not return.
#define UNDER_LOCK(call, go) \
  (wr_enter(call) ?: (pthread_mutex_lock(&life), wr_leave(call, unlock(go))))

static int unlock(int code) {
  pthread_mutex_unlock(&life);
  return code;
}

// An exit handler. A PE that exits with status 0 and without finalizing still serves the others
// until they are done.
static void leave_at_exit(int status, void* arg) {
  (void)arg;
  if (status != 0 || wr.forked || wr.exiting || wr_in_go() || warprail_state() != WARPRAIL_OPEN) {
    return;
  }
  wr.exiting = on_exiting_thread = true;
  (void)UNDER_LOCK("exit", (goDrainStreams(), goClose(true)));
}

static int open_once(void) {
  if (wr.state == WARPRAIL_OPEN && !wr.exiting) return 0;
  const int code = goOpen();
  if (code != 0) return code;
  on_exit(leave_at_exit, NULL);  // runs before the exit handler that the CUDA driver has registered
  wr_tell_watchers(true);
  return 0;
}

static int join(int as, const warprail_bootstrap* bootstrap) {
  bool opens = false;
  int code = goJoin(as, (warprail_bootstrap*)bootstrap, &opens);
  if (code == 0 && opens) code = open_once();
  if (code == 0) {
    joins++;
  } else if (wr.state == WARPRAIL_UNJOINED) {
    joins = 0;
  }
  return code;
}

static int finalize(void) {
  if (wr.state == WARPRAIL_UNJOINED || wr.exiting) return 0;
  joins--;
  if (joins > 0) return 0;
  if (wr.state == WARPRAIL_OPEN) {
    goDrainStreams();
    wr_tell_watchers(false);
  }
  return goClose(false);
}

int warprail_make_id(const char* call, void* id) {
  if (!warprail_check_host(call, (uintptr_t)id, "the id")) return WARPRAIL_OUT_OF_RANGE;
  return UNDER_LOCK(call, goMakeID(id));
}

int warprail_join(const char* call, int as, const warprail_bootstrap* bootstrap) {
  return wr_check_abi(call) ?: UNDER_LOCK(call, join(as, bootstrap));
}

int warprail_open(const char* call) { return UNDER_LOCK(call, open_once()); }

int warprail_finalize(const char* call) { return UNDER_LOCK(call, finalize()); }

void warprail_exit(int status) {
  if (!wr.forked && !wr_in_go()) {
    wr.exiting = on_exiting_thread = true;
    wr_adopt_thread();
    goEndOthers(status);
  }
  exit(status);
}
