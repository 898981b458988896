// The C side's view of the proxy: pointers to the structs of shared.h, which Go uses too, and the
// only functions that follow them. shared.go and team.go fill them in.
#ifndef WARPRAIL_ENGINE_H_
#define WARPRAIL_ENGINE_H_

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>
#include <warprail/abi.h>

#include "../../internal/mem/shared/shared.h"

#pragma GCC visibility push(hidden)

#define WR_MOSTLY(condition) __builtin_expect(!!(condition), 1)
#define WR_LOAD(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)

enum { WR_HOST_QUEUE_SLOTS = 1 << 14 };

// The host queue, through which C hands the proxy short operations for PEs that are not mapped.
// cmdq/host.go has the format. Words with different writers lie 128 bytes apart.
typedef struct {
  uint64_t lock, limit, pad0[14];  // the producers' spin lock, and the head at which to reread tail
  uint64_t head, pad1[15];
  uint64_t tail, pad2[15];
  warprail_slot slots[WR_HOST_QUEUE_SLOTS];
} wr_host_queue;

typedef struct {
  wr_proxy_state* state;
  wr_host_queue* queue;
  bool all_mapped;  // every PE maps every other, so no wait needs to make progress
} wr_engine;

// Whether an asynchronous error sticks to the PE. Only Go can then say how a call ends.
static inline bool wr_has_error(const wr_engine* engine) {
  return WR_LOAD(&engine->state->has_error) != 0;
}

// Whether the proxy has an operation for a mapped PE, which a direct atomic could overtake.
static inline bool wr_has_proxied_ops(const wr_engine* engine) {
  return WR_LOAD(&engine->state->proxied) != 0;
}

// Whether the proxy must be woken for what has just been queued.
static inline bool wr_proxy_sleeps(const wr_engine* engine) {
  return __atomic_load_n(&engine->state->asleep, __ATOMIC_SEQ_CST) != 0;
}

// Whether calls come in a burst, so that one which went to Go would not be sent at once.
static inline bool wr_proxy_packs(const wr_engine* engine) {
  return WR_LOAD(&engine->state->packing) != 0;
}

// How many slots have ever been queued.
static inline uint64_t wr_queue_head(const wr_engine* engine) {
  return WR_LOAD(&engine->queue->head);
}

// Queues all the slots, or returns false if they do not fit.
static inline bool wr_try_queue(const wr_engine* engine, const warprail_slot* slots, size_t count) {
  wr_host_queue* queue = engine->queue;
  while (__atomic_exchange_n(&queue->lock, 1, __ATOMIC_ACQUIRE) != 0) sched_yield();
  const uint64_t head = queue->head;
  if (!WR_MOSTLY(head + count <= queue->limit)) {
    queue->limit = WR_LOAD(&queue->tail) + WR_HOST_QUEUE_SLOTS;
  }
  const bool fits = head + count <= queue->limit;
  if (WR_MOSTLY(fits)) {
    for (size_t i = 0; i < count; i++) queue->slots[(head + i) % WR_HOST_QUEUE_SLOTS] = slots[i];
    __atomic_store_n(&queue->head, head + count, __ATOMIC_SEQ_CST);  // ahead of wr_proxy_sleeps
  }
  __atomic_store_n(&queue->lock, 0, __ATOMIC_RELEASE);
  return fits;
}

// A mapped PE's heaps, control block and doorbell. All is zero for a PE that is not mapped.
typedef struct {
  char* heap;
  uintptr_t device;
  wr_control_state* control;  // Go replaces the pointer when the PE is lost
  int doorbell;               // a pipe that never blocks
} wr_peer;

static inline bool wr_has_closed(const wr_peer* peer) {
  return WR_LOAD(&WR_LOAD(&peer->control)->closed) != 0;
}

static __attribute__((noinline, unused)) void wr_ring_doorbell(const wr_peer* peer) {
  // A write fails only if the pipe is full of earlier rings. A sleeper has a timer too.
  if (__atomic_exchange_n(&WR_LOAD(&peer->control)->parked, 0, __ATOMIC_SEQ_CST) != 0) {
    (void)!write(peer->doorbell, "", 1);
  }
}

// Wakes a mapped PE if it sleeps in a wait. It follows a store to that PE's memory.
static inline void wr_wake(const wr_peer* peer) {
  // An acquire could overtake the store before it on arm64.
  if (!WR_MOSTLY(__atomic_load_n(&WR_LOAD(&peer->control)->parked, __ATOMIC_SEQ_CST) == 0))
    wr_ring_doorbell(peer);
}

// A sync message in a control block, as package teamsync writes one when all call signatures are
// equal.
typedef struct {
  uint64_t round;  // stored last
  uint64_t head;   // the length of the rest, and the least and the greatest rank that it speaks for
  uint64_t signature[4];
} wr_sync_message;

// The two messages that a PE's sync rounds use in turn, in one step.
typedef struct {
  wr_sync_message* sides[2];
} wr_sync_messages;

// One step of a sync round: publish `mine`, wake the ranks in `to`, and read the messages in
// `from`.
typedef struct {
  wr_sync_messages mine;
  int to_count, from_count;
  int* to;
  wr_sync_messages* from;  // null in this PE's own place
} wr_sync_step;

// A team's sync state. All is zero unless the members map each other.
typedef struct {
  wr_sync_rounds* rounds;
  int step_count;
  wr_sync_step* steps;
} wr_sync_state;

// Whether C may run the team's next sync round.
static inline bool wr_can_sync(const wr_sync_state* sync) {
  return sync->rounds != NULL && WR_LOAD(&sync->rounds->slow_path) == 0;
}

typedef struct {
  uint64_t number;
  int side;
} wr_sync_round;

static inline wr_sync_round wr_next_round(const wr_sync_state* sync) {
  return (wr_sync_round){WR_LOAD(&sync->rounds->finished) + 1, (int)sync->rounds->side};
}

static inline void wr_finish_round(const wr_sync_state* sync, wr_sync_round round) {
  __atomic_store_n(&sync->rounds->finished, round.number, __ATOMIC_RELEASE);
  sync->rounds->side = round.side ^ 1;
  if (sync->rounds->mirror) __atomic_store_n(sync->rounds->mirror, round.number, __ATOMIC_RELAXED);
}

#pragma GCC visibility pop

#endif  // WARPRAIL_ENGINE_H_
