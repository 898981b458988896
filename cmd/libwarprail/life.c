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
static __thread bool exiting;

bool wr_is_exiting(void) { return exiting; }

char** wr_environment(void) { return environ; }

int wr_all_gather(warprail_bootstrap* bootstrap, void* mine, void* all, size_t bytes) {
  return bootstrap->all_gather(mine, all, bytes, bootstrap->arg);
}

void wr_after_fork(void) {
  wr.forked = true;
  wr.reach = 0;
}

int warprail_state(void) { return WR_LOAD(&wr.state); }

// Runs a call of Go's under the lock. A handler runs without it, since it need not return.
#define IN_TURN(call, go) \
  (wr_enter(call) ?: (pthread_mutex_lock(&life), wr_leave(call, end_turn(go))))

static int end_turn(int code) {
  pthread_mutex_unlock(&life);
  return code;
}

// A PE that ends well without finalizing still serves the others until they are done.
static void depart(int status, void* arg) {
  (void)arg;
  if (status != 0 || wr.forked || wr.departed || wr_in_go() || warprail_state() != WARPRAIL_OPEN) {
    return;
  }
  wr.departed = exiting = true;
  (void)IN_TURN("exit", (goDrainStreams(), goClose(true)));
}

static int open_once(void) {
  if (wr.state == WARPRAIL_OPEN && !wr.departed) return 0;
  const int code = goOpen();
  if (code != 0) return code;
  on_exit(depart, NULL);  // after the CUDA driver has registered its end, and so before that
  wr_tell_watchers(true);
  return 0;
}

static int join(int as, const warprail_bootstrap* bootstrap) {
  bool opens = false;
  int code = goJoin(as, (warprail_bootstrap*)bootstrap, &opens);
  if (code == 0 && opens) code = open_once();
  joins = code == 0 ? joins + 1 : wr.state == WARPRAIL_UNJOINED ? 0 : joins;
  return code;
}

static int finalize(void) {
  if (wr.state == WARPRAIL_UNJOINED || wr.departed || --joins > 0) return 0;
  if (wr.state == WARPRAIL_OPEN) goDrainStreams(), wr_tell_watchers(false);
  return goClose(false);
}

int warprail_make_id(const char* call, void* id) {
  if (!warprail_check_host(call, (uintptr_t)id, "the id")) return WARPRAIL_OUT_OF_RANGE;
  return IN_TURN(call, goMakeID(id));
}

int warprail_join(const char* call, int as, const warprail_bootstrap* bootstrap) {
  return wr_check_abi(call) ?: IN_TURN(call, join(as, bootstrap));
}

int warprail_open(const char* call) { return IN_TURN(call, open_once()); }

int warprail_finalize(const char* call) { return IN_TURN(call, finalize()); }

void warprail_exit(int status) {
  if (!wr.forked && !wr_in_go()) {
    wr.departed = exiting = true;
    wr_adopt_thread();
    goEndOthers(status);
  }
  exit(status);
}
