// The operations that the kernel of kernels/stream.cu does for a stream. Plain C.
#ifndef WARPRAIL_CUDRV_STREAM_OPS_H_
#define WARPRAIL_CUDRV_STREAM_OPS_H_

#include <stdint.h>

enum { WR_MAX_STREAM_OPS = 8, WR_STREAM_THREADS = 512 };

// For how long after a kernel has seen no error on the host, later kernels do not look again.
enum { WR_ERROR_LEASE_NS = 50000 };

// The kinds of operation.
enum {
  WR_STREAM_PUT,   // copies `value` bytes to a heap of `pe`
  WR_STREAM_GET,   // copies `value` bytes from there
  WR_STREAM_SET,   // stores `value` in the word at the heap address `to` of `pe`
  WR_STREAM_ADD,   // adds it to that word, which has 8 bytes
  WR_STREAM_WAIT,  // waits until the word at `from`, of 4 or 8 bytes, compares to `value`
  WR_STREAM_QUIET
};

// How often a descriptor has run since it was first captured in a graph.
typedef struct {
  uint64_t by_kernels, by_host;
} wr_run_counter;

typedef struct {
  uint64_t to, from, value;
  uint64_t step;         // what `value` grows by with each run that the counter has counted
  uint64_t run_counter;  // the address of a wr_run_counter, or zero
  uint8_t kind;
  uint8_t size;  // of the word
  uint8_t cmp, is_signed;
  int32_t pe;
} wr_stream_op;

typedef struct {
  uint64_t error_lease;    // the address of the time at which a kernel last saw no error
  uint64_t block_counter;  // of a word that is zero, and that no other running kernel uses
  uint64_t failed_call;    // of a pinned word that gets `call` on a failure, or zero
  uint32_t call;
  uint8_t count;       // of ops
  uint8_t spread;      // the first ops are this many copies, which all blocks share
  uint8_t within_gpu;  // those store only to this GPU's own memory
  uint8_t pad;
  wr_stream_op ops[WR_MAX_STREAM_OPS];
} wr_stream_ops;

#endif  // WARPRAIL_CUDRV_STREAM_OPS_H_
