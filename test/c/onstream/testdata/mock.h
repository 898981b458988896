// Stands in for the CUDA runtime and kernels.h over the mock driver, where the host can use device
// memory and a stream does its work at once.
#define CUDA(call) ((void)(call))
#define cudaMemcpyAsync(to, from, n, kind, s) memcpy(to, from, n)
#define cudaMemsetAsync(to, byte, n, s) memset(to, byte, n)
#define cudaMalloc(at, n) (*(at) = (long*)malloc(n))
#define cudaLaunchHostFunc(s, ...) usleep(1000)
#define cudaSetDevice(i) 0
#define cudaStreamCreateWithFlags(s, flags) 0
#define cudaStreamSynchronize(s) 0
#define cudaDeviceSynchronize() 0

inline void fill(long* to, size_t n, long first, cudaStream_t) {
  for (size_t i = 0; i < n; i++) to[i] = first + i;
}

inline void add(long* to, const long* from, size_t n, cudaStream_t) {
  for (size_t i = 0; i < n; i++) to[i] += from[i];
}

inline void scatter(long* to, unsigned n, long first, int pe, cudaStream_t) {
  for (unsigned i = 0; i < n; i++) nvshmem_long_p(to + i, first + i, pe);
}
