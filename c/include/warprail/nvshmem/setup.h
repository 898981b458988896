/* Start, end, queries and memory. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_SETUP_H
#define WARPRAIL_NVSHMEM_SETUP_H

#include <warprail/c/pointer.h>
#include <warprail/nvshmem/forms.h>

/* Whether the call can fill that argument. On the host it fails the call if not. */
#define WARPRAIL_NV_CAN_FILL(name) \
  WARPRAIL_NV_ON(warprail_check_host(__func__, (uintptr_t)name, #name), 1)

WARPRAIL_NV_HOST void nvshmem_init(void) { warprail_join(__func__, WARPRAIL_AS_NVSHMEM, NULL); }

WARPRAIL_NV_HOST void nvshmem_query_thread(int* provided) {
  if (WARPRAIL_NV_CAN_FILL(provided)) *provided = NVSHMEM_THREAD_MULTIPLE;
}

WARPRAIL_NV_HOST int nvshmem_init_thread(int requested, int* provided) {
  (void)requested;
  if (provided != NULL && !WARPRAIL_NV_CAN_FILL(provided)) return NVSHMEMX_ERROR_INVALID_VALUE;
  if (provided != NULL) *provided = NVSHMEM_THREAD_MULTIPLE;
  return warprail_nv_status(warprail_join(__func__, WARPRAIL_AS_NVSHMEM, NULL));
}

WARPRAIL_NV_HOST void nvshmem_finalize(void) { warprail_finalize(__func__); }

WARPRAIL_NV_CALL void nvshmem_global_exit(int status) {
  WARPRAIL_NV_ON(warprail_exit(status), ::warprail::nv::exit_job(status));
}

WARPRAIL_NV_BOTH int nvshmem_my_pe(void) {
  return WARPRAIL_NV_ON(warprail_team_rank(__func__, WARPRAIL_WORLD),
                        shmem_my_pe(WARPRAIL_NV_CONTEXT));
}

WARPRAIL_NV_BOTH int nvshmem_n_pes(void) {
  return WARPRAIL_NV_ON(warprail_team_size(__func__, WARPRAIL_WORLD),
                        shmem_n_pes(WARPRAIL_NV_CONTEXT));
}

WARPRAIL_NV_BOTH void nvshmem_info_get_version(int* major, int* minor) {
  if (!WARPRAIL_NV_CAN_FILL(major) || !WARPRAIL_NV_CAN_FILL(minor)) return;
  *major = NVSHMEM_MAJOR_VERSION;
  *minor = NVSHMEM_MINOR_VERSION;
}

WARPRAIL_NV_BOTH void nvshmem_info_get_name(char* name) {
  if (WARPRAIL_NV_CAN_FILL(name)) memcpy(name, NVSHMEM_VENDOR_STRING, sizeof NVSHMEM_VENDOR_STRING);
}

WARPRAIL_NV_BOTH void nvshmemx_vendor_get_version_info(int* major, int* minor, int* patch) {
  if (!WARPRAIL_NV_CAN_FILL(major) || !WARPRAIL_NV_CAN_FILL(minor) ||
      !WARPRAIL_NV_CAN_FILL(patch)) {
    return;
  }
  *major = NVSHMEM_VENDOR_MAJOR_VERSION;
  *minor = NVSHMEM_VENDOR_MINOR_VERSION;
  *patch = NVSHMEM_VENDOR_PATCH_VERSION;
}

/* The same alignment as cudaMalloc's, which kernels' vector accesses count on. */
enum { WARPRAIL_NV_ALIGNMENT = 256 };

WARPRAIL_NV_HOST void* nvshmem_malloc(size_t size) {
  return warprail_alloc(__func__, WARPRAIL_DEVICE_MEMORY, size, 1, WARPRAIL_NV_ALIGNMENT);
}

WARPRAIL_NV_HOST void* nvshmem_calloc(size_t count, size_t size) {
  return warprail_alloc(__func__, WARPRAIL_DEVICE_MEMORY, count, size, WARPRAIL_NV_ALIGNMENT);
}

WARPRAIL_NV_HOST void* nvshmem_align(size_t alignment, size_t size) {
  return warprail_alloc(__func__, WARPRAIL_DEVICE_MEMORY, size, 1, alignment);
}

WARPRAIL_NV_HOST void nvshmem_free(void* pointer) { warprail_free(__func__, pointer); }

WARPRAIL_NV_CALL void* nvshmem_ptr(const void* pointer, int pe) {
  return WARPRAIL_NV_ON(warprail_ptr(__func__, pointer, pe), ::warprail::nv::ptr(pointer, pe));
}

/* NULL is NVSHMEM's answer for a team without multicast, which none has here. */
WARPRAIL_NV_BOTH void* nvshmemx_mc_ptr(nvshmem_team_t team, const void* pointer) {
  (void)team, (void)pointer;
  return NULL;
}

WARPRAIL_NV_HOST int nvshmemx_buffer_register(void* pointer, size_t bytes) {
  return warprail_nv_status(warprail_register(__func__, pointer, bytes));
}

WARPRAIL_NV_HOST int nvshmemx_buffer_unregister(void* pointer) {
  return warprail_nv_status(warprail_unregister(__func__, pointer));
}

#undef WARPRAIL_NV_CAN_FILL

#endif
