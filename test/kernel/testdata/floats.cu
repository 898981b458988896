// Floating-point adds from many threads.
#include <warprail/shmem.cuh>

// Each thread adds 0.5 to each of 3 halves, floats and doubles of a PE: first without fetching, and
// then with. It counts the old values that are no sum of halves, or lack its own.
extern "C" __global__ void add_floats(warprail::Context ctx, warprail::Float16* halves,
                                      float* floats, double* doubles, int pe, unsigned* wrong) {
  const warprail::Float16 step = warprail::Float16::from(0.5f);
  const auto is_wrong = [](double old) {
    return old < 0.5 || 2 * old != static_cast<int>(2 * old);
  };
  unsigned count = 0;
  for (int i = 0; i < 3; ++i) {
    shmem_half_atomic_add(ctx, halves + i, step, pe);
    shmem_float_atomic_add(ctx, floats + i, 0.5f, pe);
    shmem_atomic_add(ctx, doubles + i, 0.5, pe);
    shmem_fence(ctx);
    count += is_wrong(static_cast<float>(shmem_half_atomic_fetch_add(ctx, halves + i, step, pe)));
    count += is_wrong(shmem_atomic_fetch_add(ctx, floats + i, 0.5f, pe));
    double old = 0;
    shmem_double_atomic_fetch_add_nbi(ctx, &old, doubles + i, 0.5, pe);
    count += is_wrong(old);
  }
  wrong[blockIdx.x * blockDim.x + threadIdx.x] = count;
}
