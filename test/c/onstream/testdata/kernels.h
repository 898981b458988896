#include <cuda_runtime.h>

// to[i] = first + i
void fill(long* to, size_t n, long first, cudaStream_t s);
// fill, some time after it has let the stream's next kernel begin.
void late_fill(long* to, size_t n, long first, cudaStream_t s);
// to[i] += from[i]
void add(long* to, const long* from, size_t n, cudaStream_t s);
// fill on another PE, by puts that the kernel does not complete.
void scatter(long* to, unsigned n, long first, int pe, cudaStream_t s);
