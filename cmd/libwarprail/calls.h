// What C calls in Go, through WR_GO. An int is 0 or an error's code. `remote` and `address` are
// heap addresses from wr_resolve, and `local` any pointer.
#ifndef WARPRAIL_CALLS_H_
#define WARPRAIL_CALLS_H_

#include "state.h"

void goPrepareThread(void);
void goFail(char* message);
void goEndOthers(int status);
int goAcknowledge(int* cleared);

int goMakeID(void* id);
int goJoin(int as, warprail_bootstrap* bootstrap, bool* opens);
int goOpen(void);
int goClose(bool exiting);

int goAlloc(int memory, size_t bytes, size_t alignment, uintptr_t* result);
int goRealloc(uintptr_t old, size_t bytes, uintptr_t* result);
int goFree(uintptr_t local);
int goRegister(uintptr_t local, size_t bytes);
int goUnregister(uintptr_t local);

// `count` elements of `size` bytes, whose strides count elements. A put may end in a signal.
typedef struct {
  uint64_t remote;
  uintptr_t local;
  size_t count, size, remote_stride, local_stride;
  int pe;
  bool blocking, signals, adds;
  uint64_t word, value;
} wr_transfer;

// Completes a transfer that has its local end, count, size and PE, with its remote end and strides.
// One without gaps becomes a single element. It gives false if it has failed the call.
bool wr_resolve_transfer(const char* call, wr_transfer* transfer, const void* remote,
                         ptrdiff_t remote_stride, ptrdiff_t local_stride);

bool goIsReadable(uintptr_t local);
// Checks that goWrite could fill the elements.
int goCheckDestination(uintptr_t local, size_t count, size_t size);
int goWrite(uintptr_t local, uintptr_t from_host, size_t bytes);

int goPut(wr_transfer* transfer);
int goGet(wr_transfer* transfer);
// `old` is null if the caller does not wait.
int goAtomic(int pe, uint64_t remote, int kind, uint64_t operand, uint64_t comparand,
             uint64_t* old);
// Whether every mapped PE fences this process before it sleeps, so that a put needs no fence to
// wake it.
extern bool wr_sleepers_fence;
// Has the proxy take what is in the host queue.
int goPush(void);
int goFence(void);
int goQuiet(void);

// A wait, or with `waits` false a test. `result` gets what warprail_test returns, and `seen` the
// last word that was read.
int goWait(warprail_condition* condition, uint64_t address, bool waits, size_t* result,
           uint64_t* seen);
// The PE whose copy of a symmetric word is the lock, as in internal/core.
enum { WR_LOCK_HOME = 0 };
int goLock(uint64_t address, bool waits, bool* held);
int goUnlock(uint64_t address);

// `refusal` gets the code of an error that does not fail the call.
int goSplit(int parent, int start, int stride, int size, int* team, int* refusal);
int goSplit2D(int parent, int width, int* row, int* column, int* refusal);
int goDestroyTeam(int team);
int goCollective(warprail_collective* collective);
// Finishes a barrier or a sync whose round C has begun.
int goResumeBarrier(warprail_collective* barrier);
int goAllToAllStrided(warprail_collective* collective, ptrdiff_t dest_stride,
                      ptrdiff_t source_stride);

int goStreamTransfer(char* call, uintptr_t stream, wr_transfer* transfer, bool gets);
int goStreamUpdate(char* call, uintptr_t stream, int pe, uint64_t remote, uint64_t bits,
                   size_t size, bool adds);
int goStreamQuiet(char* call, uintptr_t stream);
int goStreamWait(char* call, uintptr_t stream, warprail_condition* condition, uint64_t address);
int goStreamCollective(char* call, uintptr_t stream, warprail_collective* collective);
int goStreamSynchronize(uintptr_t stream);
// Waits for the GPU, if any call has been queued on a stream.
void goDrainStreams(void);

int goKernelContext(warprail_context* context);
int goKernelTeam(int team, warprail_team* for_kernels);
// Whether the program has reset the PE's GPU, which has destroyed the device heap.
bool goWasReset(void);
int goDescribe(warprail_context* context, warprail_team* world);

#endif  // WARPRAIL_CALLS_H_
