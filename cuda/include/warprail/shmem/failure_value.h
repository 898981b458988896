/* What a failed call returns in place of a result, for kernels and for the C library. Plain C.

   The rule is that a failure never looks like success, even to a caller that checks nothing. */
#ifndef WARPRAIL_SHMEM_FAILURE_VALUE_H
#define WARPRAIL_SHMEM_FAILURE_VALUE_H

#include <warprail/abi.h>

/* <shmem.h> has these too. */
#ifndef SHMEM_CMP_EQ
#define SHMEM_CMP_EQ 0
#define SHMEM_CMP_NE 1
#define SHMEM_CMP_GT 2
#define SHMEM_CMP_GE 3
#define SHMEM_CMP_LT 4
#define SHMEM_CMP_LE 5
#endif

#if defined(__CUDACC__)
#define WARPRAIL_PORTABLE_INLINE __device__ __forceinline__
#elif defined(__cplusplus)
#define WARPRAIL_PORTABLE_INLINE inline
#else
#define WARPRAIL_PORTABLE_INLINE static inline
#endif

/* The old value that a failed atomic reports. It says that others came first, so that the caller
   has gained no lock, bit, ticket or unit of a count. `kind` is one of abi.h's, with
   WARPRAIL_ATOMIC_WIDE for a word of 8 bytes. The word's type takes the low end of the result. */
WARPRAIL_PORTABLE_INLINE warprail_u64 warprail_failed_atomic_value(unsigned kind, int is_signed,
                                                                   warprail_u64 operand,
                                                                   warprail_u64 comparand) {
  const warprail_u64 signed_max = ~0ull >> (kind & WARPRAIL_ATOMIC_WIDE ? 1 : 33);
  switch (kind & ~(WARPRAIL_ATOMIC_WIDE | WARPRAIL_ATOMIC_HALF)) {
    case WARPRAIL_ATOMIC_FLOAT_ADD:
      return ~0ull; /* a NaN of any width */
    case WARPRAIL_ATOMIC_COMPARE_SWAP:
      return ~comparand;
    case WARPRAIL_ATOMIC_SWAP:
    case WARPRAIL_ATOMIC_OR:
      return operand;
    case WARPRAIL_ATOMIC_ADD:
      if (operand == 0 || operand > signed_max) return 0; /* the caller counts down */
      return is_signed ? signed_max : ~0ull;
    default:
      return 0;
  }
}

/* The word that a failed wait for a signal reports. It does not compare to `value` as asked, unless
   every word does. It is 0 where that will do. */
WARPRAIL_PORTABLE_INLINE warprail_u64 warprail_failed_wait_value(int cmp, warprail_u64 value) {
  switch (cmp) {
    case SHMEM_CMP_EQ:
      return value == 0 ? ~0ull : 0;
    case SHMEM_CMP_NE:
      return value;
    case SHMEM_CMP_LT:
      return value == 0 ? 0 : ~0ull;
    case SHMEM_CMP_LE:
      return ~0ull;
    default:
      return 0;
  }
}

#undef WARPRAIL_PORTABLE_INLINE

#endif
