/* warprail's extensions to <shmem.h>. Those that return an int give 0 or an error's code. */
#ifndef WARPRAIL_SHMEMX_H
#define WARPRAIL_SHMEMX_H

#include <shmem.h>
#include <warprail/c/core.h>
#include <warprail/openshmem/extensions.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The PEs on this host, mapped or not. */
#define SHMEMX_TEAM_NODE ((shmem_team_t)3)

/* As shmem_init, for a program that has its own way to reach its processes. all_gather fills `all`
   with every process's `bytes` in the order of their ranks, and returns 0. */
typedef int (*shmemx_all_gather_t)(const void* mine, void* all, size_t bytes, void* arg);
int shmemx_init_all_gather(int rank, int size, shmemx_all_gather_t all_gather, void* arg);

/* As shmem_malloc and shmem_align, in the memory of the PE's GPU. shmem_free releases it. */
void* shmemx_malloc_device(size_t size);
void* shmemx_align_device(size_t alignment, size_t size);

/* The launch arguments of kernels that use <warprail/shmem.cuh> and <warprail/collectives.cuh>.
   They last until shmem_finalize, or the team's end. */
int shmemx_kernel_context(warprail_context* context);
int shmemx_kernel_team(shmem_team_t team, warprail_team* for_kernels);

/* Lets kernels use other host or device memory as the local end of a transfer. Not collective. An
   error is only returned. */
int shmemx_register(void* pointer, size_t size);
int shmemx_unregister(void* pointer);

/* Has a failure call `handler` on the calling thread in place of ending the job. The call that
   failed then returns, never with a value that means success. NULL restores the default.
   The codes are WARPRAIL_OUT_OF_RANGE, _TIMEOUT, _PEER_LOST, _CLOSED, _FAILED, _MISMATCH and
   _NOT_SUPPORTED. The message lasts until the handler returns. */
typedef void (*shmemx_error_handler_t)(int code, const char* message, void* arg);
void shmemx_set_error_handler(shmemx_error_handler_t handler, void* arg);

/* Clears the error that sticks to the PE, and returns its code, or 0 if there was none. */
int shmemx_acknowledge(void);

#ifdef __cplusplus
}
#endif

#endif
