// What the examples' kernels use of CUDA, for blocks of one thread.
#include <math.h>
#include <string.h>

#define shmem_put_signal_block shmem_put_signal
#define shmem_put_pages_signal_nbi_block shmem_put_pages_signal_nbi

inline bool __syncthreads_or(bool mine) { return mine; }
inline void __threadfence() { __threadfence_system(); }
inline double __shfl_xor_sync(unsigned, double mine, int) { return mine; }

inline double __longlong_as_double(long long bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

inline long long __double_as_longlong(double value) {
  long long bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline unsigned long long atomicAdd(unsigned long long* word, unsigned long long n) {
  return __atomic_fetch_add(word, n, __ATOMIC_RELAXED);
}

inline unsigned long long atomicExch(unsigned long long* word, unsigned long long value) {
  return __atomic_exchange_n(word, value, __ATOMIC_RELAXED);
}

inline void atomicMax(unsigned long long* word, unsigned long long value) {
  unsigned long long old = 0;
  while (old < value &&
         !__atomic_compare_exchange_n(word, &old, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    ;
}
