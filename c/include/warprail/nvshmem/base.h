/* NVSHMEM's types and constants. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_BASE_H
#define WARPRAIL_NVSHMEM_BASE_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <warprail/c/core.h>

/* A host compiler need not have CUDA's headers in reach. */
#if __has_include(<cuda_runtime.h>)
#define WARPRAIL_NV_CUDA 1
#include <cuda_runtime.h>
#ifdef __cplusplus
#define WARPRAIL_NV_HALF 1
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif
#endif

/* Comes before each call that only the host can make. */
#define WARPRAIL_NV_HOST static inline __attribute__((unused))

/* The OpenSHMEM version, and the NVSHMEM release, whose interface this is. */
#define NVSHMEM_MAJOR_VERSION 1
#define NVSHMEM_MINOR_VERSION 3
#define NVSHMEM_VENDOR_MAJOR_VERSION 3
#define NVSHMEM_VENDOR_MINOR_VERSION 4
#define NVSHMEM_VENDOR_PATCH_VERSION 5
#define NVSHMEM_VENDOR_VERSION                                                 \
  (NVSHMEM_VENDOR_MAJOR_VERSION * 10000 + NVSHMEM_VENDOR_MINOR_VERSION * 100 + \
   NVSHMEM_VENDOR_PATCH_VERSION)
#define NVSHMEM_VENDOR_STRING "warprail " WARPRAIL_VERSION_STRING
#define NVSHMEM_MAX_NAME_LEN 256

/* Every constant has NVSHMEM's value. Those of the comparisons and the signal operations are not
   core.h's, so each call translates them. */
typedef enum nvshmemx_cmp_type {
  NVSHMEM_CMP_EQ = 0,
  NVSHMEM_CMP_NE = 1,
  NVSHMEM_CMP_GT = 2,
  NVSHMEM_CMP_LE = 3,
  NVSHMEM_CMP_LT = 4,
  NVSHMEM_CMP_GE = 5
} nvshmemx_cmp_type_t;
typedef enum { NVSHMEM_SIGNAL_SET = 9, NVSHMEM_SIGNAL_ADD = 10 } nvshmemx_signal_op_t;

enum {
  NVSHMEM_THREAD_SINGLE,
  NVSHMEM_THREAD_FUNNELED,
  NVSHMEM_THREAD_SERIALIZED,
  NVSHMEM_THREAD_MULTIPLE
};

/* The first three are core.h's states. */
enum {
  NVSHMEM_STATUS_NOT_INITIALIZED = WARPRAIL_UNJOINED,
  NVSHMEM_STATUS_IS_BOOTSTRAPPED = WARPRAIL_JOINED,
  NVSHMEM_STATUS_IS_INITIALIZED = WARPRAIL_OPEN,
  NVSHMEM_STATUS_LIMITED_MPG,
  NVSHMEM_STATUS_FULL_MPG,
  NVSHMEM_STATUS_INVALID = INT_MAX
};

enum nvshmemx_status {
  NVSHMEMX_SUCCESS,
  NVSHMEMX_ERROR_INVALID_VALUE,
  NVSHMEMX_ERROR_OUT_OF_MEMORY,
  NVSHMEMX_ERROR_NOT_SUPPORTED,
  NVSHMEMX_ERROR_SYMMETRY,
  NVSHMEMX_ERROR_GPU_NOT_SELECTED,
  NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED,
  NVSHMEMX_ERROR_INTERNAL
};

#ifdef __CUDACC__
#define WARPRAIL_NV_BOTH static inline __host__ __device__ __attribute__((unused))
#else
#define WARPRAIL_NV_BOTH WARPRAIL_NV_HOST
#endif

/* The comparison of core.h and of kernels for NVSHMEM's. An invalid number stays as it is, and so
 * is refused later. */
WARPRAIL_NV_BOTH int warprail_nv_cmp(int cmp) {
  return cmp == NVSHMEM_CMP_LE ? (int)WARPRAIL_LE : cmp == NVSHMEM_CMP_GE ? (int)WARPRAIL_GE : cmp;
}

/* NVSHMEM's status for 0 or one of core.h's codes. */
WARPRAIL_NV_BOTH int warprail_nv_status(int code) {
  return code == WARPRAIL_OK              ? NVSHMEMX_SUCCESS
         : code == WARPRAIL_OUT_OF_RANGE  ? NVSHMEMX_ERROR_INVALID_VALUE
         : code == WARPRAIL_MISMATCH      ? NVSHMEMX_ERROR_SYMMETRY
         : code == WARPRAIL_NOT_SUPPORTED ? NVSHMEMX_ERROR_NOT_SUPPORTED
                                          : NVSHMEMX_ERROR_INTERNAL;
}

/* A handle is core.h's number for the team, on the host and in kernels. */
typedef int32_t nvshmem_team_t;
typedef nvshmem_team_t nvshmemx_team_t;
enum {
  NVSHMEM_TEAM_INVALID = WARPRAIL_NO_TEAM,
  NVSHMEM_TEAM_WORLD = WARPRAIL_WORLD,
  NVSHMEM_TEAM_SHARED = WARPRAIL_SHARED,
  NVSHMEMX_TEAM_NODE = WARPRAIL_NODE
};

#endif
