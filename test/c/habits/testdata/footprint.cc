// The GPU's free memory before and after both PEs have opened and worked. No other process may use
// the GPU meanwhile.
#include <nvshmem.h>

#include "host_calls.h"
#include "kernels.h"
#include "suites.h"

namespace {

// The test caps the device heap at this size.
constexpr size_t kHeapBytes = 32 << 20;

size_t free_bytes(const std::string& when) {
  size_t unused = 0, total = 0;
  CUDA(cudaDeviceSynchronize());
  meet("ready " + when);
  CUDA(cudaMemGetInfo(&unused, &total));
  meet("measured " + when);
  return unused;
}

}  // namespace

void run_footprint() {
  launch_unloaded(nullptr);  // so that the primary context is complete
  const size_t before = free_bytes("before");
  start_pe();
  watch("work with nothing blocked", 10);
  for (const HostCall& call : host_calls()) {
    for (size_t words : {8, 16 << 10}) call.perform(words);
  }
  // With what the calls above hold, this takes the heap to within 2 MiB of its cap.
  const size_t words = (kHeapBytes - (2 << 20)) / sizeof(uint64_t), half = words / 2;
  uint64_t* const data = static_cast<uint64_t*>(nvshmem_calloc(words, sizeof(uint64_t)));
  CHECK(data != nullptr);
  launch_fill(data, half - 1, 1, nullptr);
  launch_send({data + half, data, half - 1}, {data + words - 1, 1}, nullptr);
  CUDA(cudaDeviceSynchronize());
  nvshmem_barrier_all();
  CHECK(nvshmem_uint64_g(data + words - 2, me) == pattern(1, peer, half - 2));
  const double each = (double(before) - double(free_bytes("after"))) / 2;
  if (me == 0) printf("%.0f MiB beyond the heap\n", (each - kHeapBytes) / (1 << 20));
}
