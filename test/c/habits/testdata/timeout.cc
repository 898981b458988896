#include <nvshmemx.h>
#include <unistd.h>

#include <thread>

#include "habits.h"
#include "kernels.h"
#include "suites.h"

void run_timeout(const std::string& waiter) {
  uint64_t* const words = static_cast<uint64_t*>(nvshmem_calloc(3, sizeof(uint64_t)));
  CHECK(words != nullptr);
  const Signal never = {words, 77};
  watch("the timeout of a wait of the " + waiter, 10);
  if (me == 1) {
    // PE 0's kernel relays the signal after its wait, which it must not do after a timeout.
    while (nvshmem_signal_fetch(never.word) == 0) usleep(5000);
  } else if (waiter == "kernel") {
    launch_relay(never, nullptr);
    free_device_memory(nullptr, [] {});
  } else if (waiter == "stream") {
    uint64_t sum;
    nvshmemx_uint64_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, words + 1, words + 2, 1, nullptr);
    CUDA(cudaMemcpy(&sum, words + 1, sizeof sum, cudaMemcpyDefault));
  } else {
    Gate* gate;
    CUDA(cudaMallocHost(&gate, sizeof(Gate)));
    gate->open = 0;
    launch_gated(gate, 20000, nullptr);
    std::thread([] { free_device_memory(nullptr, [] {}); }).detach();
    usleep(10000);
    nvshmem_signal_wait_until(never.word, NVSHMEM_CMP_EQ, never.value);
  }
  printf("PE %d went on\n", me);
}
