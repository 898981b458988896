// What the library's C files share. Go fills `wr` while the PE opens, and no call runs.
#ifndef WARPRAIL_STATE_H_
#define WARPRAIL_STATE_H_

#include <stdbool.h>
#include <warprail/c/core.h>
#include <warprail/shmem/failure_value.h>

#pragma GCC visibility push(hidden)

#define WR_MOSTLY(condition) __builtin_expect(!!(condition), 1)
#define WR_LOAD(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)

#define WR_NOWHERE UINT64_MAX
#define WR_DEVICE_BIT (1ull << WARPRAIL_DEVICE_BIT)

// An ipc.Knocker, and the heaps. All is zero for a PE that is not mapped.
typedef struct {
  char* heap;
  uintptr_t device;
  uint32_t *closed, *parked;
  int bell;
  bool exposed;  // the program has an address in its device heap
} wr_near;

typedef struct {
  uintptr_t base;
  size_t size;
} wr_range;

enum { WR_MAX_SEGMENTS = 16 };

// Adjacent writable pages of the executable.
typedef struct {
  wr_range pages;
  uint64_t offset;  // in the host heap
  int protection;   // as for mmap
} wr_segment;

// The executable's globals. Their segments lie end to end at the start of the host heap.
typedef struct {
  size_t size;  // of all
  int count;
  bool too_many;                             // some were left out
  wr_segment segments[WR_MAX_SEGMENTS + 1];  // an empty one follows the last
} wr_globals;

// An ipc box, with a ballot as internal/proxy writes one for equal claims.
typedef struct {
  uint64_t call;
  uint64_t head;
  uint64_t claim[4];
} wr_box;

typedef struct {
  wr_box* sides[2];
} wr_boxes;

// A proxy.Step.
typedef struct {
  wr_boxes mine;
  int to_count, from_count;
  int* to;
  wr_boxes* from;  // null in this PE's own place
} wr_step;

typedef struct {
  int size, rank;  // the size is 0 if there is no such team
  int* ranks;
  // A proxy.Shortcut, if finished is not null.
  uint64_t *finished, *side;
  uint32_t* upset;
  int step_count;
  wr_step* steps;
} wr_team;

enum { WR_OUTBOX_SLOTS = 1 << 14 };

// A proxy.Outbox. Words with different writers lie 128 bytes apart.
typedef struct {
  uint64_t lock, limit, pad0[14];
  uint64_t head, pad1[15];
  uint64_t tail, pad2[15];
  warprail_slot slots[WR_OUTBOX_SLOTS];
} wr_outbox;

typedef struct {
  unsigned reach;  // the job's size while calls may skip Go, and otherwise 0
  wr_range host, device;
  wr_near* near;
  uint32_t *troubled, *asleep;  // a proxy.Vitals
  int64_t* detours;
  wr_outbox* outbox;
  bool whole;
  uint32_t foreign;  // kernels or streams may issue operations, which only Go hears of
  bool forked, departed;
  bool spins;  // the host has a core for each PE
  int64_t awake_ns;
  uint64_t claims[2][4];  // of a barrier and of a sync
  int state, rank, size, local_rank, local_size;
  wr_globals globals;
  wr_team teams[WARPRAIL_MAX_TEAMS];

  // Calls that Go has queued, and how many of them, and of the outbox's, a quiet has covered.
  uint64_t issued, settled;
} wr_state;

extern wr_state wr;

// Runs a call of Go's, which gives 0 or the code of an error, and fails the call on an error.
// WR_GO opens the PE first if need be.
#define WR_GO_UNOPENED(call, go) (wr_enter(call) ?: wr_leave(call, go))
#define WR_GO(call, go) (wr_open(call) ?: WR_GO_UNOPENED(call, go))
int wr_enter(const char* call);
int wr_leave(const char* call, int code);
bool wr_in_go(void);
// Keeps an error's message, which it takes over, for wr_leave on this thread.
void wr_note(char* message);
bool wr_has_handler(void);
// Counts the calls that have failed on this thread.
unsigned wr_failures(void);
// Fails a call as warprail_fail does, and gives the code.
#define WR_FAIL(call, code, ...) (warprail_fail(call, code, __VA_ARGS__), (code))

static inline int wr_open(const char* call) {
  return WR_MOSTLY(WR_LOAD(&wr.reach) != 0) ? 0 : warprail_open(call);
}

static inline bool wr_holds(wr_range range, uintptr_t at, size_t bytes) {
  return at - range.base < range.size && bytes <= range.size - (at - range.base);
}

// Gives the offset in the host heap of bytes that lie in one segment, or else WR_NOWHERE.
static inline uint64_t wr_globals_offset(const wr_globals* globals, uintptr_t at, size_t bytes) {
  for (const wr_segment* s = globals->segments; s->pages.size != 0; s++) {
    if (wr_holds(s->pages, at, bytes)) return s->offset + (at - s->pages.base);
  }
  return WR_NOWHERE;
}

// The globals are the start of the host heap, mapped a second time.
static inline uint64_t wr_host_offset(const void* pointer, size_t bytes) {
  const uintptr_t at = (uintptr_t)pointer;
  const uint64_t offset = at - wr.host.base;
  if (WR_MOSTLY(offset < wr.host.size)) return bytes <= wr.host.size - offset ? offset : WR_NOWHERE;
  return wr_globals_offset(&wr.globals, at, bytes);
}

// Whether the last finalize has left a job, and no init has followed. The rank and size outlive it.
static inline bool wr_is_finalized(void) {
  return WR_LOAD(&wr.state) == WARPRAIL_UNJOINED && wr.size != 0;
}

// Whether the PE's job is over, by finalize or by exit. That releases all that the program held, so
// a call that frees something, as a destructor makes, has nothing to do.
static inline bool wr_job_is_over(void) { return wr.departed || wr_is_finalized(); }

// Whether this thread is exiting, and has made the job's last barrier.
bool wr_is_exiting(void);
// Whether the job's last barrier lies behind this thread, so that no operation is left to complete.
static inline bool wr_has_departed(void) {
  return wr.departed ? wr_is_exiting() : wr_is_finalized();
}

// Opens the PE, and gives the address of a symmetric range on a PE as the proxy takes it. Or else
// it fails the call, and gives WR_NOWHERE.
uint64_t wr_aim(const char* call, const void* pointer, size_t count, size_t size, int pe);
// The same for aligned words.
uint64_t wr_aim_words(const char* call, const void* pointer, size_t count, size_t size, int pe);
// The same for a condition's words, and it checks the rest too.
uint64_t wr_aim_condition(const char* call, const warprail_condition* condition);

// What a failed atomic returns. core.h does not say whether a word is signed, and the greatest
// signed value is too great for a ticket or an index of either kind.
static inline uint64_t wr_failed_atomic(int kind, uint64_t operand, uint64_t comparand) {
  return warprail_failed_atomic_value((unsigned)kind, true, operand, comparand);
}

// As Door.Wake.
void wr_ring(const wr_near* near);
static inline void wr_wake(const wr_near* near) {
  // An acquire could overtake the store before it on arm64.
  if (!WR_MOSTLY(__atomic_load_n(near->parked, __ATOMIC_SEQ_CST) == 0)) wr_ring(near);
}

// Whether a fence or a quiet has only this PE's loads and stores to order.
static inline bool wr_settled(void) {
  return WR_LOAD(&wr.reach) != 0 && !WR_LOAD(&wr.foreign) && WR_LOAD(wr.troubled) == 0 &&
         WR_LOAD(&wr.settled) == WR_LOAD(&wr.issued) + WR_LOAD(&wr.outbox->head);
}

// Call wr_mark before a quiet, and wr_settle with its result if that succeeds.
static inline uint64_t wr_mark(void) { return WR_LOAD(&wr.issued) + WR_LOAD(&wr.outbox->head); }
void wr_settle(uint64_t mark);

// Starts out zeroed, for one wait.
typedef struct {
  unsigned looks;
  int64_t since;
} wr_patience;

// Follows a look that found nothing. It returns false when it is time to let Go wait.
bool wr_pause(wr_patience* patience);
// How long ago a wait first paused.
int64_t wr_waited_ns(const wr_patience* patience);

// Looks once, and gives what warprail_test does. `seen` gets the last word that it read.
size_t wr_look(const warprail_condition* condition, bool* met, uint64_t* seen);

// Gives a live team of an open PE, or fails the call and gives null.
wr_team* wr_find_team(const char* call, int team);
// Combines elements that Go cannot: long doubles and complex numbers.
void wr_combine(void* into, void* from, size_t count, size_t size, int type_class, int reduction);

// Gives 0 if the program was built for this library's ABI, or fails the call and gives the code.
int wr_check_abi(const char* call);

// Calls the watchers. `open` is false before the PE closes.
void wr_tell_watchers(bool open);

// Gives 0 or an errno. The globals stay in the heap's file after the PE has closed, and this frees
// the rest of that.
int wr_trim_globals(void);
// In a forked child.
void wr_after_fork(void);

// Readies the calling thread for Go.
void wr_adopt_thread(void);
// Has that signal end wr_await_report, unless the program has a use for it.
void wr_catch_report_signal(int signal);
void wr_await_report(void);

int wr_all_gather(warprail_bootstrap* bootstrap, void* mine, void* all, size_t bytes);
char** wr_environment(void);
void wr_flush(void);

#pragma GCC visibility pop

#endif  // WARPRAIL_STATE_H_
