/* Puts, gets, signals and their order. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_RMA_H
#define WARPRAIL_NVSHMEM_RMA_H

#include <warprail/nvshmem/forms.h>

/* PUT and GET are the middle of the names, and OUR_PUT and OUR_GET the kernels' calls. */
#define WARPRAIL_NV_BULK_FORM(START, END, NBI, MODE, PUT, GET, OUR_PUT, OUR_GET, T, SIZE)        \
  WARPRAIL_NV_CALL##END void START##PUT##NBI##END(T* dest, const T* source, size_t count,        \
                                                  int pe) {                                      \
    WARPRAIL_NV_ON##END(                                                                         \
        warprail_put(__func__, dest, source, count, SIZE, pe, MODE),                             \
        WARPRAIL_NV_CHECKED(OUR_PUT##NBI##END(WARPRAIL_NV_CONTEXT, dest, source, count, pe)));   \
  }                                                                                              \
  WARPRAIL_NV_CALL##END void START##PUT##_signal##NBI##END(                                      \
      T* dest, const T* source, size_t count, uint64_t* word, uint64_t value, int op, int pe) {  \
    op = WARPRAIL_NV_SIGNAL(END, op);                                                            \
    if (op < 0) return;                                                                          \
    WARPRAIL_NV_ON##END(                                                                         \
        warprail_put_signal(__func__, dest, source, count, SIZE, word, value, op, pe, MODE),     \
        WARPRAIL_NV_CHECKED(OUR_PUT##_signal##NBI##END(WARPRAIL_NV_CONTEXT, dest, source, count, \
                                                       word, value, op, pe)));                   \
  }                                                                                              \
  WARPRAIL_NV_CALL##END void START##GET##NBI##END(T* dest, const T* source, size_t count,        \
                                                  int pe) {                                      \
    WARPRAIL_NV_ON##END(                                                                         \
        warprail_get(__func__, dest, source, count, SIZE, pe, MODE),                             \
        WARPRAIL_NV_CHECKED(OUR_GET##NBI##END(WARPRAIL_NV_CONTEXT, dest, source, count, pe)));   \
  }

#define WARPRAIL_NV_BULK(START, END, ...)                             \
  WARPRAIL_NV_BULK_FORM(START, END, , WARPRAIL_BLOCKING, __VA_ARGS__) \
  WARPRAIL_NV_BULK_FORM(START, END, _nbi, WARPRAIL_NBI, __VA_ARGS__)

#define WARPRAIL_NV_STRIDED(START, END, NAME, HOST, OURS, T, SIZE)                                 \
  WARPRAIL_NV_CALL##END void START##NAME##END(T* dest, const T* source, ptrdiff_t dest_stride,     \
                                              ptrdiff_t source_stride, size_t count, int pe) {     \
    WARPRAIL_NV_ON##END(HOST(__func__, dest, source, dest_stride, source_stride, count, SIZE, pe), \
                        WARPRAIL_NV_CHECKED(OURS##END(WARPRAIL_NV_CONTEXT, dest, source,           \
                                                      dest_stride, source_stride, count, pe)));    \
  }

#define WARPRAIL_NV_SIZED(unused, BITS)                                                        \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_BULK, put##BITS, get##BITS, shmem_put##BITS, shmem_get##BITS, \
                     void, BITS / 8)                                                           \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_STRIDED, iput##BITS, warprail_iput, shmem_iput##BITS, void,   \
                     BITS / 8)                                                                 \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_STRIDED, iget##BITS, warprail_iget, shmem_iget##BITS, void,   \
                     BITS / 8)

#define WARPRAIL_NV_RMA(unused, NAME, T)                                                           \
  WARPRAIL_NV_CALL void nvshmem_##NAME##_p(T* dest, T value, int pe) {                             \
    WARPRAIL_NV_ON(warprail_p(__func__, dest, WARPRAIL_NV_BITS(value), sizeof(T), pe),             \
                   WARPRAIL_NV_CHECKED(shmem_p(::warprail::nv::bare_context(), dest, value, pe))); \
  }                                                                                                \
  WARPRAIL_NV_CALL T nvshmem_##NAME##_g(const T* source, int pe) {                                 \
    return WARPRAIL_NV_ON(WARPRAIL_NV_VALUE(T, warprail_g(__func__, source, sizeof(T), pe)),       \
                          (::warprail::detail::get_value<T, ::warprail::nv::AwaitEndOfJob>(        \
                              WARPRAIL_NV_CONTEXT, source, pe)));                                  \
  }                                                                                                \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_BULK, NAME##_put, NAME##_get, shmem_put, shmem_get, T, sizeof(T)) \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_STRIDED, NAME##_iput, warprail_iput, shmem_iput, T, sizeof(T))    \
  WARPRAIL_NV_SCOPES(WARPRAIL_NV_STRIDED, NAME##_iget, warprail_iget, shmem_iget, T, sizeof(T))

WARPRAIL_NV_SCOPES(WARPRAIL_NV_BULK, putmem, getmem, shmem_putmem, shmem_getmem, void, 1)
WARPRAIL_NV_SIZES(WARPRAIL_NV_SIZED, )
WARPRAIL_NV_TYPES(WARPRAIL_NV_RMA, )

#undef WARPRAIL_NV_RMA
#undef WARPRAIL_NV_SIZED
#undef WARPRAIL_NV_STRIDED
#undef WARPRAIL_NV_BULK
#undef WARPRAIL_NV_BULK_FORM

WARPRAIL_NV_CALL void nvshmemx_signal_op(uint64_t* word, uint64_t value, int op, int pe) {
  op = WARPRAIL_NV_SIGNAL(, op);
  if (op < 0) return;
  WARPRAIL_NV_ON(
      warprail_put_signal(__func__, NULL, NULL, 0, 1, word, value, op, pe, WARPRAIL_BLOCKING),
      WARPRAIL_NV_CHECKED(shmem_signal_op(WARPRAIL_NV_CONTEXT, word, value, op, pe)));
}

WARPRAIL_NV_CALL void nvshmem_fence(void) {
  WARPRAIL_NV_ON(warprail_fence(__func__), WARPRAIL_NV_CHECKED(shmem_fence(WARPRAIL_NV_CONTEXT)));
}

WARPRAIL_NV_CALL void nvshmem_quiet(void) {
  WARPRAIL_NV_ON(warprail_quiet(__func__), WARPRAIL_NV_CHECKED(shmem_quiet(WARPRAIL_NV_CONTEXT)));
}

#endif
