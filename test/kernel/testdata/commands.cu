// Kernels that use the ring directly, and so pass by the checks of shmem.cuh.
#include <warprail/proxy.cuh>

namespace commands {

__device__ inline warprail::Status complete(const warprail::Ring& ring) {
  warprail::Ticket ticket = 0;
  const warprail::Status status = warprail::push(ring, warprail::quiet_command(), &ticket);
  return status != WARPRAIL_OK ? status : warprail::wait_completed(ring, ticket);
}

}  // namespace commands

// Thread t has the 1024 bytes from 1024t on in both heaps. It sends the last 512 of its host heap,
// which it then zeroes, to the same place in pe's device heap, and stores values before them.
extern "C" __global__ void __launch_bounds__(64)
    push_commands(warprail::Context ctx, unsigned char* host, int pe, warprail_u64* failed) {
  using namespace warprail;
  const Ring& ring = ctx.ring;
  const warprail_u64 t = blockIdx.x * blockDim.x + threadIdx.x, at = 1024 * t;
  for (unsigned i = 512; i < 1024; ++i) host[at + i] = static_cast<unsigned char>(t + i);
  release_writes();
  Ticket ticket = 0;
  Status result = push(ring,
                       {put_command(pe, device_address(at + 512), 512, true),
                        source_command(host_address(at + 512))},
                       &ticket);
  result |= wait_released(ring, ticket);
  for (unsigned i = 512; i < 1024; ++i) host[at + i] = 0;
  result |= push(ring, {store_command<8>(pe, device_address(at), ~0ull), fence_command(),
                        store_command<3>(pe, device_address(at + 1), 0x7777030201),
                        store_command<1>(pe, host_address(at + 9), 0x7704),
                        signal_command(pe, host_address(at + 16), 5),
                        signal_command(pe, host_address(at + 16), 2, true)});
  result |= commands::complete(ring);
  if (result != WARPRAIL_OK) *failed = result;
}

// Pushes one bad command for PE 1. report gets the status of a quiet after it, and the ring's.
extern "C" __global__ void push_mistake(warprail::Context ctx, int which, warprail_u64* report) {
  using namespace warprail;
  const Ring& ring = ctx.ring;
  const warprail_u64 size = ctx.host_heap.size;  // that of the device heap too
  const Command start = source_command(host_address(0));
  const Command alone[] = {
      store_command<8>(2, host_address(8), 1),
      store_command<8>(-1, host_address(8), 1),
      store_command<8>(0x10001, host_address(8), 1),
      store_command<2>(1, host_address(size - 1), 1),
      store_command<1>(1, device_address(size), 1),
      store_command<1>(1, host_address(1ull << 40), 1),
      signal_command(1, host_address(4), 1),
      signal_command(1, device_address(size), 1),
      {30ull << WARPRAIL_OP_SHIFT, 1},
      put_command(1, host_address(0), 8),
      start,
  };
  const Command pairs[][2] = {
      {put_command(1, host_address(1), size), start},
      {put_command(1, device_address(8), ~0ull, true), start},
      {put_command(1, host_address(0), 4096, true), source_command(device_address(size - 4095))},
  };
  constexpr int kAlone = sizeof alone / sizeof alone[0];
  if (which < kAlone) {
    push(ring, alone[which]);
  } else {
    push(ring, pairs[which - kAlone]);
  }
  report[0] = commands::complete(ring);
  report[1] = status(ring);
}
