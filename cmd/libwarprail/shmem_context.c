// <shmem.h>: contexts. All share the PE's ordering, so a context is only a numbering of PEs.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "shmem_handles.h"
#include "state.h"

// A handle is serial * MAX_CONTEXTS + its index, with serials from 1 up.
enum { MAX_CONTEXTS = 4096 };

typedef struct {
  _Atomic(shmem_ctx_t) handle;  // stored last; NULL while the entry is free
  shmem_team_t team;
  int size;
  int* members;  // their ranks in the job; NULL for the world
} context;

static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static context contexts[MAX_CONTEXTS];
static size_t used;  // entries from this one on have never been taken
static uintptr_t last_serial;

static context* find(const char* call, shmem_ctx_t ctx) {
  context* c = &contexts[(uintptr_t)ctx % MAX_CONTEXTS];
  if (ctx == SHMEM_CTX_INVALID) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "the context is SHMEM_CTX_INVALID");
  } else if (c->handle != ctx) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "%p is no context, or one that was destroyed",
                  (void*)ctx);
  } else {
    return c;
  }
  return NULL;
}

int openshmem_job_rank(const char* call, shmem_ctx_t ctx, int pe) {
  const context* c = find(call, ctx);
  if (c == NULL) return -1;
  if (pe >= 0 && pe < c->size) return c->members != NULL ? c->members[pe] : pe;
  warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "PE %d is not in the context's team of %d", pe,
                c->size);
  return -1;
}

// Makes a context, which takes over `members`. Gives SHMEM_CTX_INVALID if every entry is taken.
static shmem_ctx_t add(shmem_team_t team, int size, int* members) {
  shmem_ctx_t ctx = SHMEM_CTX_INVALID;
  pthread_mutex_lock(&changing);
  size_t i = 0;
  while (i < used && contexts[i].handle != NULL) i++;
  if (i < MAX_CONTEXTS) {
    if (i == used) used++;
    contexts[i].team = team;
    contexts[i].size = size;
    contexts[i].members = members;
    contexts[i].handle = ctx = (shmem_ctx_t)(++last_serial * MAX_CONTEXTS + i);
  }
  pthread_mutex_unlock(&changing);
  return ctx;
}

// The caller holds `changing`.
static void drop(context* c) {
  if (atomic_exchange(&c->handle, NULL) != NULL) free(c->members);
}

void openshmem_drop_contexts(shmem_team_t team) {
  pthread_mutex_lock(&changing);
  for (size_t i = 0; i < used; i++) {
    if (contexts[i].team == team) drop(&contexts[i]);
  }
  pthread_mutex_unlock(&changing);
}

static int create(const char* call, shmem_team_t team, long options, shmem_ctx_t* ctx) {
  if (!openshmem_check_host(call, ctx, "ctx")) return WARPRAIL_OUT_OF_RANGE;
  *ctx = SHMEM_CTX_INVALID;
  int number;
  if (!openshmem_find_team(call, team, &number)) return WARPRAIL_OUT_OF_RANGE;
  const int size = warprail_team_size(call, number);
  if (size <= 0 || options & ~(SHMEM_CTX_SERIALIZED | SHMEM_CTX_PRIVATE | SHMEM_CTX_NOSTORE)) {
    return WARPRAIL_OUT_OF_RANGE;
  }
  int* members = NULL;
  if (number != WARPRAIL_WORLD) {
    members = calloc(size, sizeof *members);
    if (members == NULL) return WARPRAIL_FAILED;
    for (int i = 0; i < size; i++) members[i] = warprail_translate(call, number, i, WARPRAIL_WORLD);
  }
  *ctx = add(team, size, members);
  if (*ctx != SHMEM_CTX_INVALID) return 0;
  free(members);
  return WARPRAIL_FAILED;
}

int shmem_ctx_create(long options, shmem_ctx_t* ctx) {
  return create(__func__, SHMEM_TEAM_WORLD, options, ctx);
}

int shmem_team_create_ctx(shmem_team_t team, long options, shmem_ctx_t* ctx) {
  return create(__func__, team, options, ctx);
}

void shmem_ctx_destroy(shmem_ctx_t ctx) {
  if (ctx == SHMEM_CTX_INVALID || wr_job_is_over()) return;
  if (ctx == SHMEM_CTX_DEFAULT) {
    warprail_fail(__func__, WARPRAIL_OUT_OF_RANGE, "the default context cannot be destroyed");
    return;
  }
  context* c = find(__func__, ctx);
  if (c == NULL) return;
  pthread_mutex_lock(&changing);
  drop(c);
  pthread_mutex_unlock(&changing);
  warprail_quiet(__func__);
}

int shmem_ctx_get_team(shmem_ctx_t ctx, shmem_team_t* team) {
  if (!openshmem_check_host(__func__, team, "team")) return WARPRAIL_OUT_OF_RANGE;
  *team = SHMEM_TEAM_INVALID;
  if (ctx == SHMEM_CTX_DEFAULT) {
    *team = SHMEM_TEAM_WORLD;
  } else if (ctx != SHMEM_CTX_INVALID) {
    const context* c = find(__func__, ctx);
    if (c != NULL) *team = c->team;
  }
  return *team != SHMEM_TEAM_INVALID ? 0 : WARPRAIL_OUT_OF_RANGE;
}

// Ordering SHMEM_CTX_INVALID does nothing.
static bool needs_order(const char* call, shmem_ctx_t ctx) {
  if (ctx == SHMEM_CTX_DEFAULT) return true;
  return ctx != SHMEM_CTX_INVALID && !wr_is_finalized() && find(call, ctx) != NULL;
}

void shmem_ctx_fence(shmem_ctx_t ctx) {
  if (needs_order(__func__, ctx)) warprail_fence(__func__);
}

void shmem_ctx_quiet(shmem_ctx_t ctx) {
  if (needs_order(__func__, ctx)) warprail_quiet(__func__);
}
