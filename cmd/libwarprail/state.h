// What the library's C files share. Go fills `wr` while the PE opens, and no call runs.
#ifndef WARPRAIL_STATE_H_
#define WARPRAIL_STATE_H_

#include <stdbool.h>
#include <warprail/c/core.h>
#include <warprail/shmem/failure_value.h>

#include "engine.h"

#pragma GCC visibility push(hidden)

// A heap address names a byte of a heap on any PE: its offset, with WR_DEVICE_BIT for the device
// heap.
#define WR_NOWHERE UINT64_MAX
#define WR_DEVICE_BIT (1ull << WARPRAIL_DEVICE_BIT)

typedef struct {
  uintptr_t base;
  size_t size;
} wr_range;

// The user's part of a heap. It has memory up to its extent, which rises under other threads.
typedef struct {
  uintptr_t base;    // 0 if the PE has no such heap
  uint64_t extent;   // read it through wr_backed
  size_t addresses;  // reserved, of which none is any other memory's
} wr_heap;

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

typedef struct {
  int size, rank;  // the size is 0 if there is no such team
  int* ranks;      // the members' ranks in the job
  wr_sync_state sync;
} wr_team;

// This PE's place in its job and on its host. The rank and the size outlive the job.
typedef struct {
  int rank, size, local_rank, local_size;
} wr_job;

// How C polls before it lets Go wait.
typedef struct {
  bool has_core;  // the host has a core for each PE
  int64_t limit_ns;
} wr_polling;

typedef struct {
  unsigned fast_pes;  // the job's size while calls may skip Go, and otherwise 0
  wr_heap host, device;
  wr_peer* peers;  // by rank
  wr_engine engine;
  uint32_t gpu_issues;  // kernels or streams may issue operations, which only Go hears of
  bool forked;          // this process is a child of the PE
  bool exiting;         // the PE has left, or is leaving, because the process exits
  wr_polling polling;
  uint64_t barrier_signature[4], sync_signature[4];
  int state;  // as warprail_state gives it
  wr_job job;
  wr_globals globals;
  wr_team teams[WARPRAIL_MAX_TEAMS];

  // How many calls have left an operation queued in Go, and how many of those and of the host
  // queue's puts a quiet has completed.
  uint64_t queued, completed;
} wr_state;

extern wr_state wr;

// Runs a call of Go's, which gives 0 or the code of an error, and fails the call on an error.
// WR_GO opens the PE first if need be.
#define WR_GO_UNOPENED(call, go) (wr_enter(call) ?: wr_leave(call, go))
#define WR_GO(call, go) (wr_open(call) ?: WR_GO_UNOPENED(call, go))
// wr_enter readies the thread for Go, and wr_leave fails the call unless `code` is 0. Each gives 0
// or an error's code.
int wr_enter(const char* call);
int wr_leave(const char* call, int code);
bool wr_in_go(void);
// Keeps an error's message, which it takes over, for wr_leave on this thread.
void wr_keep_message(char* message);
bool wr_has_handler(void);
// Fails a call as warprail_fail does, and gives the code.
#define WR_FAIL(call, code, ...) (warprail_fail(call, code, __VA_ARGS__), (code))

// Opens the PE unless it is open. Gives 0 or an error's code.
static inline int wr_open(const char* call) {
  return WR_MOSTLY(WR_LOAD(&wr.fast_pes) != 0) ? 0 : warprail_open(call);
}

// The part of a heap that has memory. A thread that has a pointer into it has seen the extent rise.
static inline wr_range wr_backed(const wr_heap* heap) {
  return (wr_range){heap->base, __atomic_load_n(&heap->extent, __ATOMIC_RELAXED)};
}

static inline bool wr_in_addresses(const wr_heap* heap, uintptr_t at) {
  return at - heap->base < heap->addresses;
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

// Gives the offset of bytes in the host heap, or else WR_NOWHERE. The globals are the start of that
// heap, mapped a second time.
static inline uint64_t wr_host_offset(const void* pointer, size_t bytes) {
  const uintptr_t at = (uintptr_t)pointer;
  const wr_range heap = wr_backed(&wr.host);
  const uint64_t offset = at - heap.base;
  if (WR_MOSTLY(offset < heap.size)) return bytes <= heap.size - offset ? offset : WR_NOWHERE;
  return wr_globals_offset(&wr.globals, at, bytes);
}

// Whether the last finalize has left a job, and no init has followed.
static inline bool wr_is_finalized(void) {
  return WR_LOAD(&wr.state) == WARPRAIL_UNJOINED && wr.job.size != 0;
}

// Whether the PE's job is over, by finalize or by exit. That releases all that the program held, so
// a call that frees something, as a destructor makes, has nothing to do.
static inline bool wr_job_is_over(void) { return wr.exiting || wr_is_finalized(); }

// Whether this thread is exiting, and has made the job's last barrier.
bool wr_on_exiting_thread(void);
// Whether the job's last barrier lies behind this thread, so that no operation is left to complete.
static inline bool wr_past_last_barrier(void) {
  return wr.exiting ? wr_on_exiting_thread() : wr_is_finalized();
}

// Opens the PE, and gives the heap address of symmetric elements on a PE. Or else
// it fails the call, and gives WR_NOWHERE.
uint64_t wr_resolve(const char* call, const void* pointer, size_t count, size_t size, int pe);
// The same for aligned words.
uint64_t wr_resolve_words(const char* call, const void* pointer, size_t count, size_t size, int pe);
// The same for a condition's words, and it checks the rest too.
uint64_t wr_resolve_condition(const char* call, const warprail_condition* condition);

// Gives the address at which this thread may apply atomics to a symmetric word of 8 bytes on a PE,
// or null if they must go to Go.
uint64_t* wr_direct_word(const void* pointer, int pe);

// What a failed atomic returns. core.h does not say whether a word is signed, and the greatest
// signed value is too great for a ticket or an index of either kind.
static inline uint64_t wr_failed_atomic(int kind, uint64_t operand, uint64_t comparand) {
  return warprail_failed_atomic_value((unsigned)kind, true, operand, comparand);
}

// Follows a call of Go's that may have left an operation queued.
static inline void wr_note_queued(void) { __atomic_fetch_add(&wr.queued, 1, __ATOMIC_RELEASE); }

// Call wr_queued_count before a quiet, and wr_note_completed with its result if that succeeds.
static inline uint64_t wr_queued_count(void) {
  return WR_LOAD(&wr.queued) + wr_queue_head(&wr.engine);
}
void wr_note_completed(uint64_t count);

// Whether a fence or a quiet has only this PE's loads and stores to order.
static inline bool wr_nothing_queued(void) {
  return WR_LOAD(&wr.fast_pes) != 0 && !WR_LOAD(&wr.gpu_issues) && !wr_has_error(&wr.engine) &&
         WR_LOAD(&wr.completed) == wr_queued_count();
}

// warprail_quiet, which gives 0 or an error's code.
int wr_quiet(const char* call);

// The progress of one bounded poll. It starts out zeroed.
typedef struct {
  unsigned polls;
  int64_t since;
} wr_spin;

// Follows a poll that found nothing. It returns false when it is time to let Go wait.
bool wr_pause(wr_spin* spin);

// Gives a live team of an open PE, or fails the call and gives null.
wr_team* wr_find_team(const char* call, int team);
// Combines what Go cannot: long doubles, and the factors of a complex product.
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
