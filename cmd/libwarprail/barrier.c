// Barriers. Mapped members that arrive together run their sync round here, as the engine would. At
// anything out of the ordinary the round starts again in Go, which publishes the same messages.
#include <string.h>

#include "calls.h"

// The fields of wr_sync_message's head.
enum {
  kMessageBytes = sizeof(wr_sync_message) - sizeof(uint64_t),
  kLowShift = 32,
  kHighShift = 48
};

// The least and the greatest rank of the members that are known to have entered the round.
typedef struct {
  uint64_t low, high;
} ranks;

static void publish(const wr_sync_step* step, wr_sync_round round, const uint64_t* signature,
                    ranks heard) {
  if (step->to_count == 0) return;
  wr_sync_message* message = step->mine.sides[round.side];
  message->head = kMessageBytes | heard.low << kLowShift | heard.high << kHighShift;
  memcpy(message->signature, signature, sizeof message->signature);
  __atomic_store_n(&message->round, round.number, __ATOMIC_SEQ_CST);
  for (int i = 0; i < step->to_count; i++) wr_wake(&wr.peers[step->to[i]]);
}

// Whether every message of the step has come. It reads them all, so that the cache misses overlap.
static bool all_arrived(const wr_sync_step* step, wr_sync_round round) {
  bool all = true;
  for (int i = 0; i < step->from_count; i++) {
    const wr_sync_message* message = step->from[i].sides[round.side];
    all &= message == NULL || WR_LOAD(&message->round) == round.number;
  }
  return all;
}

// Merges the ranks of the step's messages into `heard`. Gives false if one has another signature.
static bool merge(const wr_sync_step* step, wr_sync_round round, const uint64_t* signature,
                  ranks* heard) {
  const ranks mine = *heard;
  for (int i = 0; i < step->from_count; i++) {
    const wr_sync_message* message = step->from[i].sides[round.side];
    ranks theirs = mine;
    if (message != NULL) {
      if ((uint32_t)message->head != kMessageBytes ||
          memcmp(message->signature, signature, sizeof message->signature) != 0) {
        return false;
      }
      theirs = (ranks){(uint16_t)(message->head >> kLowShift), message->head >> kHighShift};
    }
    if (i == 0 || theirs.low < heard->low) heard->low = theirs.low;
    if (i == 0 || theirs.high > heard->high) heard->high = theirs.high;
  }
  return true;
}

// Whether the call needs nothing of Go but its sync round. `quiet` is true for a barrier.
static bool can_skip_go(const wr_team* team, bool quiet) {
  return wr_can_sync(&team->sync) && !wr_has_error(&wr.engine) &&
         (quiet ? wr_nothing_queued() : !WR_LOAD(&wr.gpu_issues));
}

// Gives false if Go must finish the round.
static bool run_round(const wr_sync_state* sync, const uint64_t* signature) {
  const wr_sync_round round = wr_next_round(sync);
  ranks heard = {(uint64_t)wr.job.rank, (uint64_t)wr.job.rank};
  wr_spin spin = {0};
  for (const wr_sync_step* step = sync->steps; step < sync->steps + sync->step_count; step++) {
    publish(step, round, signature, heard);
    while (!all_arrived(step, round)) {
      if (!wr_pause(&spin)) return false;
    }
    if (!merge(step, round, signature, &heard)) return false;
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (!all_arrived(step, round)) return false;  // a message was withdrawn while it was read
  }
  wr_finish_round(sync, round);
  return true;
}

static int synchronize(const char* call, int number, bool quiet) {
  // An exit handler cannot know that the PE has left. After finalize, a barrier is an error.
  if (wr.exiting && wr_on_exiting_thread()) return 0;
  const wr_team* team = wr_find_team(call, number);
  if (team == NULL) return WARPRAIL_OUT_OF_RANGE;
  const bool begun = can_skip_go(team, quiet);
  if (begun && run_round(&team->sync, quiet ? wr.barrier_signature : wr.sync_signature)) return 0;
  const uint64_t queued = wr_queued_count();
  warprail_collective c = {.kind = quiet ? WARPRAIL_CALL_BARRIER : WARPRAIL_CALL_SYNC,
                           .team = number};
  const int code = WR_GO(call, begun ? goResumeBarrier(&c) : goCollective(&c));
  if (code == 0 && quiet) wr_note_completed(queued);
  return code;
}

int warprail_barrier(const char* call, int team) { return synchronize(call, team, true); }

int warprail_sync(const char* call, int team) { return synchronize(call, team, false); }
