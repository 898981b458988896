#include <warprail/shmem.cuh>

// Thread i tells PE i that this PE is there.
extern "C" __global__ void greet(warprail::Context ctx, int* inbox) {
  const int me = shmem_my_pe(ctx);
  shmem_int_p(ctx, inbox + me, me + 1, threadIdx.x);
}
