// What habits.py calls through ctypes. Pointers are those of PyTorch's tensors.
#include <nvshmemx.h>

#include "kernels.h"

namespace {

uint64_t *inbox, *arrived;

}  // namespace

extern "C" {

// Opens the PE, with room for messages of that length, and returns its rank.
int shim_start(size_t words) {
  start_cuda();
  start_pe();
  inbox = static_cast<uint64_t*>(nvshmem_malloc(words * sizeof(uint64_t)));
  arrived = static_cast<uint64_t*>(nvshmem_calloc(1, sizeof(uint64_t)));
  CHECK(inbox != nullptr && arrived != nullptr);
  return me;
}

void shim_begin(const char* name, int seconds) {
  watch(name, seconds);
  nvshmem_barrier_all();
}

void shim_announce_block() { announce_block(); }

void shim_await_block(int microseconds) { await_block(microseconds); }

void shim_all_reduce(uint64_t* to, const uint64_t* from, size_t words, cudaStream_t stream) {
  CHECK(nvshmemx_uint64_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, to, from, words, stream) == 0);
}

// Launches a kernel that waits for the peer's message with that number.
void shim_receive(uint64_t* to, size_t words, uint64_t number, cudaStream_t stream) {
  launch_await_and_copy({arrived, number}, {to, inbox, words}, stream);
}

void shim_send(const uint64_t* from, size_t words, uint64_t number, cudaStream_t stream) {
  launch_send({inbox, from, words}, {arrived, number}, stream);
}

void shim_finish() { nvshmem_finalize(); }
}
