// Kernels for the tests of package gpu.

extern "C" __global__ void fill(int* out, char, int value) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = value + i;
}

struct Mixed {
  signed char small;
  double real;
  short list[3];
};

extern "C" __global__ void sum(double* out, bool negate, Mixed m, float f, long long big) {
  double total = m.small + m.real + m.list[0] + m.list[1] + m.list[2] + f + big;
  *out = negate ? -total : total;
}

extern "C" __global__ void dimensions(unsigned* out) {
  const unsigned all[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z};
  for (int i = 0; i < 6; i++) out[i] = all[i];
}

// Passes a value through the last of n words of dynamic shared memory.
extern "C" __global__ void big_shared(int* out, int n) {
  extern __shared__ int words[];
  if (threadIdx.x == 0) words[n - 1] = n;
  __syncthreads();
  if (threadIdx.x == 1) *out = words[n - 1];
}

// Needs four times the driver's default stack. Sets *out to index.
extern "C" __global__ void deep(int* out, int index) {
  volatile int stack[1024];
  for (int i = 0; i < 1024; i++) stack[i] = i;
  *out = stack[index];
}

__device__ unsigned long long Nanoseconds() {
  unsigned long long now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Sets state[0] on starting, and waits for *gate. If the time runs out first, it sets state[1].
extern "C" __global__ void __launch_bounds__(1024)
    wait_for(volatile int* gate, volatile int* state, unsigned long long limit_ns) {
  if (threadIdx.x == 0) {
    state[0] = 1;
    __threadfence_system();
    for (unsigned long long start = Nanoseconds(); *gate == 0;) {
      if (Nanoseconds() - start > limit_ns) {
        state[1] = 1;
        break;
      }
      __nanosleep(1000);
    }
  }
  __syncthreads();
}

__global__ void mangled() {}

// Counts itself in, and waits for the others. If the time runs out first, it sets *late.
extern "C" __global__ void meet(int* arrived, int all, int* late, unsigned long long limit_ns) {
  atomicAdd(arrived, 1);
  for (unsigned long long start = Nanoseconds(); *static_cast<volatile int*>(arrived) < all;) {
    if (Nanoseconds() - start > limit_ns) {
      *late = 1;
      return;
    }
  }
}
