// Each PE's kernel sends a message to the next PE by pushing commands onto the proxy's ring itself.
#include <shmem.h>
#include <shmemx.h>

#include <cstdio>
#include <warprail/proxy.cuh>

constexpr int kWords = 256;

struct Mail {
  int sent[kWords], received[kWords];
  uint64_t arrived;
};

__host__ __device__ int word(int pe, int i) { return 1000 * (pe + 1) + i; }

__device__ warprail::Address address_of(const warprail::Context& ctx, const void* in_device_heap) {
  return warprail::device_address(reinterpret_cast<uint64_t>(in_device_heap) -
                                  ctx.device_heap.base);
}

// A failure sticks to the PE, and the host's next barrier reports it.
__global__ void relay(warprail::Context ctx, Mail* mail) {
  using namespace warprail;
  mail->sent[threadIdx.x] = word(ctx.my_pe, threadIdx.x);
  __syncthreads();
  if (threadIdx.x != 0) return;

  const int next = (ctx.my_pe + 1) % ctx.n_pes;
  const Command commands[] = {put_command(next, address_of(ctx, mail->received), sizeof mail->sent),
                              source_command(address_of(ctx, mail->sent)),
                              signal_command(next, address_of(ctx, &mail->arrived), 1),
                              quiet_command()};
  release_writes();
  Ticket quiet = 0;
  if (push(ctx.ring, commands, &quiet) == WARPRAIL_OK) wait_completed(ctx.ring, quiet);
}

void require(bool holds, const char* otherwise) {
  if (holds) return;
  std::fprintf(stderr, "relay: PE %d: %s\n", shmem_my_pe(), otherwise);
  shmem_global_exit(1);
}

void check(cudaError_t result) { require(result == cudaSuccess, cudaGetErrorString(result)); }

int main() {
  shmem_init();
  const int me = shmem_my_pe(), previous = (me + shmem_n_pes() - 1) % shmem_n_pes();

  warprail::Context ctx;
  require(shmemx_kernel_context(&ctx) == 0, "this PE has no GPU");
  Mail* mail = static_cast<Mail*>(shmemx_malloc_device(sizeof(Mail)));
  require(mail != nullptr, "the device heap is full");
  cudaPointerAttributes where;
  check(cudaPointerGetAttributes(&where, mail));
  check(cudaSetDevice(where.device));

  relay<<<1, kWords>>>(ctx, mail);
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  shmem_barrier_all();

  Mail copy;
  check(cudaMemcpy(&copy, mail, sizeof copy, cudaMemcpyDeviceToHost));
  require(copy.arrived == 1, "the signal is missing");
  for (int i = 0; i < kWords; ++i) require(copy.received[i] == word(previous, i), "wrong data");
  std::printf("PE %d received %d words from PE %d\n", me, kWords, previous);

  shmem_free(mail);
  shmem_finalize();
}
