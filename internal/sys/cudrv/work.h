// The argument of the kernels in kernels/work.cu, which says how they are withdrawn. Plain C.
#ifndef WARPRAIL_CUDRV_WORK_H_
#define WARPRAIL_CUDRV_WORK_H_

#include <stdint.h>

enum { WR_MAX_MOVES = 32, WR_MOVE_TILE = 16 << 10, WR_MOVE_THREADS = 256, WR_BURST_THREADS = 256 };

// The kinds of move. A copy treats each aligned word of up to 8 bytes as a whole at one of its
// ends.
enum {
  WR_MOVE_PUT,   // a copy that stores words whole
  WR_MOVE_GET,   // a copy that loads words whole
  WR_MOVE_ZERO,  // has no source
  WR_MOVE_WORD   // stores `from` itself, as an aligned word of 4 or 8 bytes
};

enum { WR_MOVE_KIND_SHIFT = 62 };

typedef struct {
  uint64_t to, from;
  uint64_t length;  // with the kind in its top bits
} wr_move;

// One operation on device memory.
typedef struct {
  uint64_t addr;
  uint64_t value;  // the operand, which the word's old value replaces
  uint64_t comparand;
  uint32_t kind;     // as in abi.h
  uint32_t ordered;  // the list's earlier operations become visible before this and later ones
} wr_atomic;

// One operation of a burst. From bit 0 up, its head has an offset from the burst's base (40 bits),
// an operation (7), "fetches" (1) and a number (16).
//
//   operation      number                      value
//   an atomic      the index of its result     the operand; a comparand waits in the result
//   STORE          1, 2, 4 or 8 aligned bytes  what to store
//   COPY_IN, _OUT  aligned words of 8 bytes    their pinned address
typedef struct {
  uint64_t head, value;
} wr_entry;

enum { WR_ENTRY_OP_SHIFT = 40, WR_ENTRY_FETCHES_BIT = 47, WR_ENTRY_NUMBER_SHIFT = 48 };
enum { WR_ENTRY_STORE = 64, WR_ENTRY_COPY_IN, WR_ENTRY_COPY_OUT };  // an atomic's is its kind
enum { WR_MAX_COPY_WORDS = 256 };

// Where a stage of a burst ends in each list. Its operations run in any order, and become visible
// before those of the next.
typedef struct {
  uint32_t words, copies;
} wr_stage;

// The lists of a burst, in pinned memory.
typedef struct {
  wr_stage stages[1 << 15];
  wr_entry words[1 << 17];  // stores and atomics
  wr_entry copies[1 << 14];
  uint64_t results[1 << 16];
} wr_burst;

// The words in device memory of one series of offers. The last two must start at zero.
typedef struct {
  uint64_t withdrawn;  // the ticket that the host has withdrawn last
  uint64_t begun;      // the ticket of the last kernel to begin
  uint32_t outcome;    // of a kernel of several blocks, while it runs
  uint32_t finished;   // how many of its blocks have
} wr_offer_state;

enum { WR_OFFER_DECLINED = 1, WR_OFFER_DONE = 2, WR_TICKET_STEP = 4 };

typedef struct {
  uint64_t state;       // the address of a wr_offer_state
  uint64_t reply;       // of a pinned word, which gets the ticket plus the outcome
  uint64_t ticket;      // a multiple of WR_TICKET_STEP, new to those words
  uint32_t count;       // of moves, atomics or a burst's stages
  uint16_t unordered;   // the moves after this many are words, each stored after all before it
  uint16_t within_gpu;  // every store is to this GPU's own memory
  uint64_t list;        // pinned, and aligned to 16 bytes: wr_atomic, or a wr_burst
  uint64_t base;        // of a burst's offsets
  wr_stage end;         // the last of its stages
  uint64_t mailbox;     // a pinned wr_work, in which the kernel then looks for more; or zero
  wr_move moves[WR_MAX_MOVES];
} wr_work;

#endif  // WARPRAIL_CUDRV_WORK_H_
