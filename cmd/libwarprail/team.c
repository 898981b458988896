// Teams, and what kernels know of them.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>

#include "calls.h"
#include "pointer.h"

wr_team* wr_find_team(const char* call, int team) {
  if (wr_open(call) != 0) return NULL;
  if (team >= 0 && team < WARPRAIL_MAX_TEAMS && wr.teams[team].size != 0) return &wr.teams[team];
  warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "the team is invalid, or has been destroyed");
  return NULL;
}

static bool only_joined(void) { return !wr.forked && warprail_state() == WARPRAIL_JOINED; }

int warprail_team_rank(const char* call, int team) {
  if (team == WARPRAIL_WORLD && (only_joined() || wr_job_is_over())) return wr.job.rank;
  if (team == WARPRAIL_NODE && only_joined()) return wr.job.local_rank;
  const wr_team* t = team == WARPRAIL_NO_TEAM ? NULL : wr_find_team(call, team);
  return t == NULL ? -1 : t->rank;
}

int warprail_team_size(const char* call, int team) {
  if (team == WARPRAIL_WORLD && (only_joined() || wr_job_is_over())) return wr.job.size;
  if (team == WARPRAIL_NODE && only_joined()) return wr.job.local_size;
  const wr_team* t = team == WARPRAIL_NO_TEAM ? NULL : wr_find_team(call, team);
  return t == NULL ? -1 : t->size;
}

int warprail_translate(const char* call, int from, int rank, int to) {
  if (from == WARPRAIL_NO_TEAM || to == WARPRAIL_NO_TEAM) return -1;
  const wr_team* source = wr_find_team(call, from);
  const wr_team* target = source == NULL ? NULL : wr_find_team(call, to);
  if (target == NULL || rank < 0 || rank >= source->size) return -1;
  if (to == WARPRAIL_WORLD) return source->ranks[rank];
  for (int i = 0; i < target->size; i++) {
    if (target->ranks[i] == source->ranks[rank]) return i;
  }
  return -1;
}

// Ends a call that may have changed the teams, by telling the watchers unless it has failed.
static int changed(int code) {
  if (code == 0) wr_tell_watchers(true);
  return code;
}

int warprail_split(const char* call, int parent, int start, int stride, int size, int* team) {
  int refusal = 0;
  if (!warprail_check_host(call, (uintptr_t)team, "the place for the new team"))
    return WARPRAIL_OUT_OF_RANGE;
  *team = WARPRAIL_NO_TEAM;
  if (parent == WARPRAIL_NO_TEAM || wr_find_team(call, parent) == NULL)
    return WARPRAIL_OUT_OF_RANGE;
  return changed(WR_GO(call, goSplit(parent, start, stride, size, team, &refusal)) ?: refusal);
}

int warprail_split_2d(const char* call, int parent, int width, int* row, int* column) {
  int refusal = 0;
  if (!warprail_check_host(call, (uintptr_t)row, "the place for the row") ||
      !warprail_check_host(call, (uintptr_t)column, "the place for the column")) {
    return WARPRAIL_OUT_OF_RANGE;
  }
  *row = *column = WARPRAIL_NO_TEAM;
  if (parent == WARPRAIL_NO_TEAM || wr_find_team(call, parent) == NULL)
    return WARPRAIL_OUT_OF_RANGE;
  return changed(WR_GO(call, goSplit2D(parent, width, row, column, &refusal)) ?: refusal);
}

void warprail_team_destroy(const char* call, int team) {
  if (team == WARPRAIL_NO_TEAM || wr_job_is_over() || wr_find_team(call, team) == NULL) return;
  if (team < WARPRAIL_FIRST_SPLIT) {
    return warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "a predefined team cannot be destroyed");
  }
  changed(WR_GO(call, goDestroyTeam(team)));
}

int warprail_kernel_context(const char* call, warprail_context* context) {
  if (!warprail_check_host(call, (uintptr_t)context, "the context")) return WARPRAIL_OUT_OF_RANGE;
  return WR_GO(call, goKernelContext(context));
}

int warprail_kernel_team(const char* call, int team, warprail_team* for_kernels) {
  if (!warprail_check_host(call, (uintptr_t)for_kernels, "the result"))
    return WARPRAIL_OUT_OF_RANGE;
  *for_kernels = (warprail_team){0};
  if (team == WARPRAIL_NO_TEAM) return 0;
  if (wr_find_team(call, team) == NULL) return WARPRAIL_OUT_OF_RANGE;
  return WR_GO(call, goKernelTeam(team, for_kernels));
}

typedef struct watcher {
  warprail_watcher changed;
  struct watcher* next;
} watcher;

static pthread_mutex_t watching = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static watcher* watchers;
static bool told_open;

// Tells the watchers from `first` up to `end`.
static void tell(const watcher* first, const watcher* end) {
  static const char call[] = "describe the PE to kernels";
  warprail_context context;
  warprail_team world = {0};
  if (first == end || wr.device.base == 0) return;
  wr_adopt_thread();
  if (goWasReset()) {
    for (; first != end; first = first->next) first->changed(NULL, NULL);
    return;
  }
  if (told_open && WR_GO_UNOPENED(call, goDescribe(&context, &world)) != 0) return;
  for (; first != end; first = first->next) first->changed(told_open ? &context : NULL, &world);
}

void wr_tell_watchers(bool open) {
  pthread_mutex_lock(&watching);
  told_open = open;
  tell(watchers, NULL);
  pthread_mutex_unlock(&watching);
}

void warprail_watch(warprail_watcher changed) {
  watcher* added = malloc(sizeof *added);
  if (added == NULL) return warprail_fail(__func__, WARPRAIL_FAILED, "out of memory");
  pthread_mutex_lock(&watching);
  *added = (watcher){changed, watchers};
  watchers = added;
  if (told_open && !wr.exiting && !wr.forked) tell(added, added->next);
  pthread_mutex_unlock(&watching);
}

void warprail_unwatch(warprail_watcher changed) {
  if (wr.forked) return;  // another thread may have had the lock
  pthread_mutex_lock(&watching);
  watcher** at = &watchers;
  while (*at != NULL && (*at)->changed != changed) at = &(*at)->next;
  watcher* found = *at;
  if (found != NULL) *at = found->next;
  pthread_mutex_unlock(&watching);
  free(found);
}
