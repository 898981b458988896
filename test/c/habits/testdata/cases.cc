// Each kind of communication beside each CUDA call that blocks.
#include <nvshmem.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "habits.h"
#include "host_calls.h"
#include "kernels.h"
#include "suites.h"
#include "traffic.h"

static_assert(NVSHMEM_CMP_LE == 3 && NVSHMEM_CMP_GE == 5 && NVSHMEM_SIGNAL_SET == 9);

namespace {

// These take different routes: a record, the longest record, and several fragments.
constexpr size_t kLengths[] = {8, 2048, kMaxWords};
static_assert(kMaxWords <= kMaxHostWords);

cudaStream_t blocking_stream;
Gate* gate;

// PE 0 queues its work and blocks in the habit. Only then does PE 1 do its part.
void transfer_beside(const Habit& habit, Transfer transfer) {
  watch(transfer.name() + ", beside " + habit.name);
  std::vector<Transfer> transfers;
  for (size_t words : kLengths) {
    transfer.words = words;
    transfers.push_back(transfer);
  }
  const Round round(transfers);
  if (me == 1) await_block();
  for (size_t slot = 0; slot < transfers.size(); slot++) round.issue(slot);
  if (me == 0) habit.perform(transfer.stream, announce_block);
  round.verify();
}

// A kernel is loaded only once the pending work has ended. So before PE 0 queues work that waits
// for its announcement, the same transfer runs once with nothing held back.
void transfer_beside_each_habit(const Transfer& transfer) {
  watch(transfer.name() + ", alone");
  const Round round({transfer});
  round.issue(0);
  round.verify();
  for (const Habit& habit : habits()) transfer_beside(habit, transfer);
}

// On both PEs a thread is blocked in cudaFree, behind a kernel that runs until the call is done.
void call_beside_free(const HostCall& call) {
  watch(std::string(call.name) + ", while a thread is in cudaFree");
  gate->entered = gate->open = 0;
  launch_gated(gate, 20000, blocking_stream);
  while (!gate->entered) usleep(100);
  std::atomic<bool> freeing = false, freed = false;
  std::thread blocked([&] {
    free_device_memory(blocking_stream, [&] { freeing = true; });
    freed = true;
  });
  while (!freeing) usleep(100);
  announce_block();
  await_block();
  for (size_t words : kLengths) call.perform(words);
  CHECK(!freed);
  gate->open = 1;
  blocked.join();
}

// If cudaMemset returned ahead of the slow kernel, it would erase the peer's later put.
void put_after_memset() {
  watch("a put after a cudaMemset");
  uint64_t* const words = static_cast<uint64_t*>(nvshmem_calloc(3, sizeof(uint64_t)));
  CHECK(words != nullptr);
  const uint64_t value = 42;
  CUDA(cudaMemcpy(words + 1, &value, sizeof value, cudaMemcpyDefault));
  if (me == 0) {
    gate->open = 0;
    launch_gated(gate, 100, nullptr);
    CUDA(cudaMemset(words, 0, sizeof(uint64_t)));
    announce_block();
  } else {
    await_block(0);
    launch_send({words, words + 1, 1}, {words + 2, 1}, nullptr);
  }
  CUDA(cudaDeviceSynchronize());
  nvshmem_barrier_all();
  CHECK(nvshmem_uint64_g(words, 0) == value);
  nvshmem_free(words);
}

void large_allocation() {
  watch("an allocation of 3 GiB");
  use_device_allocation(size_t{3} << 30);
}

std::vector<std::function<void()>> all_cases() {
  std::vector<std::function<void()>> cases;
  const auto add = [&](Verb verb, std::vector<Memory> memories, cudaStream_t stream) {
    for (Memory memory : memories) {
      cases.push_back([=] { transfer_beside_each_habit({verb, memory, 0, 8, stream}); });
    }
  };
  add(kKernelReceives, {kHeap}, blocking_stream);
  add(kStreamReceives, {kHeap}, blocking_stream);
  add(kStreamReduces, {kHeap, kUnregistered}, nullptr);
  add(kStreamGathers, {kUnregistered}, blocking_stream);
  add(kStreamBroadcasts, {kUnregistered}, blocking_stream);
  add(kKernelPuts, {kHeap, kUnregistered, kRegistered}, blocking_stream);
  add(kKernelGets, {kHeap, kUnregistered, kRegistered}, blocking_stream);
  add(kStreamPuts, {kHeap, kUnregistered}, blocking_stream);
  add(kStreamGets, {kHeap, kUnregistered}, nullptr);
  add(kFullGPUReceives, {kHeap}, blocking_stream);
  for (const HostCall& call : host_calls()) cases.push_back([=] { call_beside_free(call); });
  cases.push_back(put_after_memset);
  cases.push_back(large_allocation);  // last, so that the other allocations make the heap grow
  return cases;
}

}  // namespace

void run_cases(size_t first) {
  CUDA(cudaStreamCreate(&blocking_stream));
  CUDA(cudaMallocHost(&gate, sizeof(Gate)));
  prepare_traffic();
  habits();
  const std::vector<std::function<void()>> cases = all_cases();
  for (size_t number = first; number < cases.size(); number++) {
    nvshmem_barrier_all();
    if (me == 0) printf("case %zu\n", number);
    cases[number]();
  }
}
