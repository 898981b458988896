// Barriers. Mapped members that arrive together meet here, as in Circle.Meet. At anything out of
// the ordinary the call starts again in Go, which casts the same ballots.
#include <string.h>

#include "calls.h"

// A ballot's head: its length, and the least and the greatest rank that it speaks for.
enum { kBallotBytes = sizeof(wr_box) - sizeof(uint64_t), kLowShift = 32, kHighShift = 48 };

typedef struct {
  uint64_t low, high;
} ranks;

static void post(const wr_step* step, int side, uint64_t call, const uint64_t* claim, ranks heard) {
  if (step->to_count == 0) return;
  wr_box* box = step->mine.sides[side];
  box->head = kBallotBytes | heard.low << kLowShift | heard.high << kHighShift;
  memcpy(box->claim, claim, sizeof box->claim);
  __atomic_store_n(&box->call, call, __ATOMIC_SEQ_CST);
  for (int i = 0; i < step->to_count; i++) wr_wake(&wr.near[step->to[i]]);
}

// It looks at all, so that the cache misses overlap.
static bool all_came(const wr_step* step, int side, uint64_t call) {
  bool all = true;
  for (int i = 0; i < step->from_count; i++) {
    const wr_box* box = step->from[i].sides[side];
    all &= box == NULL || WR_LOAD(&box->call) == call;
  }
  return all;
}

// Gives false unless every ballot makes this claim.
static bool count(const wr_step* step, int side, const uint64_t* claim, ranks* heard) {
  const ranks mine = *heard;
  for (int i = 0; i < step->from_count; i++) {
    const wr_box* box = step->from[i].sides[side];
    ranks theirs = mine;
    if (box != NULL) {
      if ((uint32_t)box->head != kBallotBytes ||
          memcmp(box->claim, claim, sizeof box->claim) != 0) {
        return false;
      }
      theirs = (ranks){(uint16_t)(box->head >> kLowShift), box->head >> kHighShift};
    }
    if (i == 0 || theirs.low < heard->low) heard->low = theirs.low;
    if (i == 0 || theirs.high > heard->high) heard->high = theirs.high;
  }
  return true;
}

static bool can_meet(const wr_team* team, bool quiet) {
  return team->finished != NULL && WR_LOAD(team->upset) == 0 && WR_LOAD(wr.troubled) == 0 &&
         (quiet ? wr_settled() : !WR_LOAD(&wr.foreign));
}

static bool meet(const wr_team* team, const uint64_t* claim) {
  const uint64_t call = WR_LOAD(team->finished) + 1;
  const int side = (int)*team->side;
  ranks heard = {(uint64_t)wr.rank, (uint64_t)wr.rank};
  wr_patience patience = {0};
  for (const wr_step* step = team->steps; step < team->steps + team->step_count; step++) {
    post(step, side, call, claim, heard);
    while (!all_came(step, side, call)) {
      if (!wr_pause(&patience)) return false;
    }
    if (!count(step, side, claim, &heard)) return false;
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    if (!all_came(step, side, call)) return false;  // one was withdrawn meanwhile
  }
  __atomic_store_n(team->finished, call, __ATOMIC_RELEASE);
  *team->side = side ^ 1;
  return true;
}

static int gather(const char* call, int number, bool quiet) {
  // An exit handler cannot know that the PE has left. After finalize, a barrier is an error.
  if (wr.departed && wr_is_exiting()) return 0;
  const wr_team* team = wr_find_team(call, number);
  if (team == NULL) return WARPRAIL_OUT_OF_RANGE;
  const bool votes = can_meet(team, quiet);
  if (votes && meet(team, wr.claims[!quiet])) return 0;
  const uint64_t mark = wr_mark();
  warprail_collective c = {.kind = quiet ? WARPRAIL_CALL_BARRIER : WARPRAIL_CALL_SYNC,
                           .team = number};
  const int code = WR_GO(call, votes ? goResume(&c) : goCollective(&c));
  if (code == 0 && quiet) wr_settle(mark);
  return code;
}

int warprail_barrier(const char* call, int team) { return gather(call, team, true); }

int warprail_sync(const char* call, int team) { return gather(call, team, false); }
