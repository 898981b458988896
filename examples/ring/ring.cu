#include <warprail/shmem.cuh>

// Puts this PE's rank in the next PE's box.
extern "C" __global__ void shift(warprail::Context ctx, int* box) {
  int me = shmem_my_pe(ctx);
  shmem_int_p(ctx, box, me, (me + 1) % shmem_n_pes(ctx));
}
