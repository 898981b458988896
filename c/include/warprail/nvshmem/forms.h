/* How one definition serves the host and a kernel's thread, warp and block. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_FORMS_H
#define WARPRAIL_NVSHMEM_FORMS_H

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <warprail/nvshmem/base.h>

/* CALL comes before the definition of a call that the host or one thread makes, and ON picks the
   host's or the kernel's expression in it. GROUP_CALL and ON_GROUP are for a warp or a block. */
#ifdef __CUDACC__
#include <warprail/nvshmem/failure.cuh>
/* Templates, so that only those in use are compiled. Static, as each file has its own context. */
#define WARPRAIL_NV_CALL WARPRAIL_LAZY static __host__ __device__ __forceinline__
#define WARPRAIL_NV_GROUP_CALL WARPRAIL_LAZY static __device__ __forceinline__
#define WARPRAIL_NV_ON_GROUP(HOST, KERNEL) KERNEL
#else
#define WARPRAIL_NV_CALL WARPRAIL_NV_HOST
#endif

#ifdef __CUDA_ARCH__
#define WARPRAIL_NV_ON(HOST, KERNEL) KERNEL
#else
#define WARPRAIL_NV_ON(HOST, KERNEL) HOST
#endif

#define WARPRAIL_NV_CONTEXT ::warprail::nv::context()
/* Goes around every kernel's call that gives a status. */
#define WARPRAIL_NV_CHECKED(...) ::warprail::nv::checked(__VA_ARGS__)

/* core.h's signal operation for NVSHMEM's. Any other number fails the call, and gives -1. */
WARPRAIL_NV_HOST int warprail_nv_signal(const char* call, int op) {
  if (op == NVSHMEM_SIGNAL_SET) return WARPRAIL_SIGNAL_SET;
  if (op == NVSHMEM_SIGNAL_ADD) return WARPRAIL_SIGNAL_ADD;
  warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "%d is not a signal operation", op);
  return -1;
}

#ifdef __CUDACC__
/* The same in a kernel, where a failure does not return. */
static __device__ __forceinline__ int warprail_nv_kernel_signal(int op) {
  if (WARPRAIL_RARELY(op != NVSHMEM_SIGNAL_SET && op != NVSHMEM_SIGNAL_ADD)) {
    WARPRAIL_NV_CHECKED(::warprail::detail::refuse(WARPRAIL_NV_CONTEXT, WARPRAIL_IN_ARGUMENT_CHECK,
                                                   op, nullptr, 0));
  }
  return op == NVSHMEM_SIGNAL_ADD ? SHMEM_SIGNAL_ADD : SHMEM_SIGNAL_SET;
}
#endif

/* What an atomic on that type adds to its kind. */
#define WARPRAIL_NV_WIDTH(T) \
  (sizeof(T) == 8 ? WARPRAIL_ATOMIC_WIDE : sizeof(T) == 2 ? WARPRAIL_ATOMIC_HALF : 0)

/* An element to and from the low end of a word, as core.h takes it. */
WARPRAIL_NV_HOST uint64_t warprail_nv_bits(const void* value, size_t size) {
  uint64_t bits = 0;
  memcpy(&bits, value, size);
  return bits;
}
#define WARPRAIL_NV_BITS(value) warprail_nv_bits(&(value), sizeof(value))

#ifdef __cplusplus
template <class T>
static inline T warprail_nv_value(uint64_t bits) {
  T value;
  memcpy(static_cast<void*>(&value), &bits, sizeof value);
  return value;
}
#define WARPRAIL_NV_VALUE(T, bits) warprail_nv_value<T>(bits)
#else
#define WARPRAIL_NV_VALUE(T, bits) \
  (((union {                       \
     uint64_t word;                \
     T element;                    \
   }){bits})                       \
       .element)
#endif

#endif
