/* Signals and ordering. typed.h has the puts and gets. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_RMA_H
#define WARPRAIL_NVSHMEM_RMA_H

#include <warprail/nvshmem/forms.h>

/* warprail_put_signal with NVSHMEM's signal operation. */
WARPRAIL_NV_HOST void warprail_nv_put_signal(const char* call, void* dest, const void* source,
                                             size_t count, size_t size, uint64_t* word,
                                             uint64_t value, int op, int pe, int mode) {
  op = warprail_nv_signal(call, op);
  if (op >= 0) warprail_put_signal(call, dest, source, count, size, word, value, op, pe, mode);
}

WARPRAIL_NV_CALL void nvshmemx_signal_op(uint64_t* word, uint64_t value, int op, int pe) {
  WARPRAIL_NV_ON(
      warprail_nv_put_signal(__func__, NULL, NULL, 0, 1, word, value, op, pe, WARPRAIL_BLOCKING),
      WARPRAIL_NV_CHECKED(
          shmem_signal_op(WARPRAIL_NV_CONTEXT, word, value, warprail_nv_kernel_signal(op), pe)));
}

WARPRAIL_NV_CALL void nvshmem_fence(void) {
  WARPRAIL_NV_ON(warprail_fence(__func__), WARPRAIL_NV_CHECKED(shmem_fence(WARPRAIL_NV_CONTEXT)));
}

WARPRAIL_NV_CALL void nvshmem_quiet(void) {
  WARPRAIL_NV_ON(warprail_quiet(__func__), WARPRAIL_NV_CHECKED(shmem_quiet(WARPRAIL_NV_CONTEXT)));
}

#endif
