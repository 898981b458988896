// Puts, gets and signals. Include <warprail/shmem.cuh>.
#ifndef WARPRAIL_SHMEM_RMA_CUH
#define WARPRAIL_SHMEM_RMA_CUH

#include <warprail/detail/strided.cuh>
#include <warprail/detail/types.cuh>

#ifndef SHMEM_SIGNAL_SET
#define SHMEM_SIGNAL_SET 0
#define SHMEM_SIGNAL_ADD 1
#endif

namespace warprail {
namespace detail {

template <class Scope>
WARPRAIL_INLINE Status put_signal(const Context& ctx, void* dest, const void* source, u64 bytes,
                                  Word word, u64 value, int op, int pe, bool blocking) {
  if (op != SHMEM_SIGNAL_SET && op != SHMEM_SIGNAL_ADD) {
    return refuse(ctx, WARPRAIL_IN_ARGUMENT_CHECK, op, word.at, 8);
  }
  return transfer<Scope>(ctx, dest, source, bytes, pe, blocking,
                         Signal{true, word.at, value, op == SHMEM_SIGNAL_ADD});
}

}  // namespace detail
}  // namespace warprail

/// The address at which this kernel can load and store what `pointer` names on a PE. It is null,
/// with no error, unless that is a mapped PE and the pointer lies in a heap.
template <class T>
WARPRAIL_INLINE T* shmem_ptr(const warprail::Context& ctx, T* pointer, int pe) {
  using namespace warprail::detail;
  const Peer peer(ctx.ring, pe);
  const warprail::Address address = locate(ctx, pointer, 1);
  if (address == kNowhere || !is_pe(ctx, pe) || !peer.mapped()) return nullptr;
  return reinterpret_cast<T*>(peer.at(address));
}

/// Sets, or adds to, a signal word on a PE, as a put-with-signal of no data does.
WARPRAIL_LAZY WARPRAIL_INLINE warprail::Status shmem_signal_op(const warprail::Context& ctx,
                                                               warprail::detail::Word word,
                                                               warprail_u64 value, int op, int pe) {
  using namespace warprail::detail;
  return put_signal<Thread>(ctx, nullptr, nullptr, 0, word, value, op, pe, false);
}

WARPRAIL_LAZY WARPRAIL_INLINE warprail::Status shmem_signal_set(const warprail::Context& ctx,
                                                                warprail::detail::Word word,
                                                                warprail_u64 value, int pe) {
  return shmem_signal_op(ctx, word, value, SHMEM_SIGNAL_SET, pe);
}

WARPRAIL_LAZY WARPRAIL_INLINE warprail::Status shmem_signal_add(const warprail::Context& ctx,
                                                                warprail::detail::Word word,
                                                                warprail_u64 value, int pe) {
  return shmem_signal_op(ctx, word, value, SHMEM_SIGNAL_ADD, pe);
}

// One value, from one thread. A p has nothing to wait for, so p_nbi is the same call.
//
//   shmem[_TYPE]_p[_nbi](ctx, dest, value, pe)
//   shmem[_TYPE]_g(ctx, source, pe), which gives 0 on failure

#define WARPRAIL_VALUES(PREFIX, NAME, T)                                                           \
  PREFIX WARPRAIL_INLINE warprail::Status NAME##_p(const warprail::Context& ctx, T* dest,          \
                                                   typename warprail::detail::Same<T>::Type value, \
                                                   int pe) {                                       \
    return warprail::detail::put_value(ctx, dest, value, pe);                                      \
  }                                                                                                \
  PREFIX WARPRAIL_INLINE warprail::Status NAME##_p_nbi(                                            \
      const warprail::Context& ctx, T* dest, typename warprail::detail::Same<T>::Type value,       \
      int pe) {                                                                                    \
    return warprail::detail::put_value(ctx, dest, value, pe);                                      \
  }                                                                                                \
  PREFIX WARPRAIL_INLINE T NAME##_g(const warprail::Context& ctx, const T* source, int pe) {       \
    return warprail::detail::get_value(ctx, source, pe);                                           \
  }

// Many elements. PUT is shmem_put, shmem_TYPE_put, shmem_putBITS or shmem_putmem, and so on.
//
//   PUT[_nbi][_warp|_block](ctx, dest, source, count, pe)
//   PUT_signal[_nbi][_warp|_block](ctx, dest, source, count, word, value, op, pe)
//   GET[_nbi][_warp|_block](ctx, dest, source, count, pe)
//   IPUT[_warp|_block](ctx, dest, source, dest_stride, source_stride, count, pe), and IGET
//
// A put's source and a get's destination are any memory that the caller can address: a heap, or
// global, shared or stack memory. Strides count elements, from 1 up.
// Scope: one thread, or every thread of the warp or block with equal arguments; these are
//   barriers, and all get the same status.
// Order: a signal is applied after its own data, and after this thread's earlier signals to that
//   word. op is SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD.
// Completion: on return a put's source may change and a get's data is there; after _nbi, only once
//   a quiet has returned.

#define WARPRAIL_BULK_FORM(PREFIX, PUT, GET, T, SIZE, SUFFIX, SCOPE, BLOCKING)              \
  PREFIX WARPRAIL_INLINE warprail::Status PUT##SUFFIX(                                      \
      const warprail::Context& ctx, T* dest, const T* source, warprail_u64 count, int pe) { \
    using namespace warprail::detail;                                                       \
    return transfer<SCOPE>(ctx, dest, source, bytes_of(count, SIZE), pe, BLOCKING);         \
  }                                                                                         \
  PREFIX WARPRAIL_INLINE warprail::Status PUT##_signal##SUFFIX(                             \
      const warprail::Context& ctx, T* dest, const T* source, warprail_u64 count,           \
      warprail::detail::Word word, warprail_u64 value, int op, int pe) {                    \
    using namespace warprail::detail;                                                       \
    return put_signal<SCOPE>(ctx, dest, source, bytes_of(count, SIZE), word, value, op, pe, \
                             BLOCKING);                                                     \
  }                                                                                         \
  PREFIX WARPRAIL_INLINE warprail::Status GET##SUFFIX(                                      \
      const warprail::Context& ctx, T* dest, const T* source, warprail_u64 count, int pe) { \
    return warprail::detail::get<warprail::detail::SCOPE>(                                  \
        ctx, dest, source, warprail::detail::bytes_of(count, SIZE), pe, BLOCKING);          \
  }

#define WARPRAIL_STRIDED_FORM(PREFIX, NAME, CALL, T, SIZE, SCOPE)                           \
  PREFIX WARPRAIL_INLINE warprail::Status NAME(                                             \
      const warprail::Context& ctx, T* dest, const T* source, long long dest_stride,        \
      long long source_stride, warprail_u64 count, int pe) {                                \
    using namespace warprail::detail;                                                       \
    return CALL<SCOPE, SIZE>(ctx, {dest, dest_stride}, {source, source_stride}, count, pe); \
  }

#ifdef __CUDACC__
#define WARPRAIL_IN_GROUPS(...) __VA_ARGS__
#else
#define WARPRAIL_IN_GROUPS(...)
#endif

#define WARPRAIL_BULK(PREFIX, PUT, GET, T, SIZE)                                            \
  WARPRAIL_BULK_FORM(PREFIX, PUT, GET, T, SIZE, , Thread, true)                             \
  WARPRAIL_BULK_FORM(PREFIX, PUT, GET, T, SIZE, _nbi, Thread, false)                        \
  WARPRAIL_IN_GROUPS(WARPRAIL_BULK_FORM(PREFIX, PUT, GET, T, SIZE, _warp, Warp, true))      \
  WARPRAIL_IN_GROUPS(WARPRAIL_BULK_FORM(PREFIX, PUT, GET, T, SIZE, _nbi_warp, Warp, false)) \
  WARPRAIL_IN_GROUPS(WARPRAIL_BULK_FORM(PREFIX, PUT, GET, T, SIZE, _block, Block, true))    \
  WARPRAIL_IN_GROUPS(WARPRAIL_BULK_FORM(PREFIX, PUT, GET, T, SIZE, _nbi_block, Block, false))

#define WARPRAIL_STRIDED(PREFIX, NAME, CALL, T, SIZE)                                 \
  WARPRAIL_STRIDED_FORM(PREFIX, NAME, CALL, T, SIZE, Thread)                          \
  WARPRAIL_IN_GROUPS(WARPRAIL_STRIDED_FORM(PREFIX, NAME##_warp, CALL, T, SIZE, Warp)) \
  WARPRAIL_IN_GROUPS(WARPRAIL_STRIDED_FORM(PREFIX, NAME##_block, CALL, T, SIZE, Block))

#define WARPRAIL_SIZED(BITS)                                                     \
  WARPRAIL_BULK(WARPRAIL_LAZY, shmem_put##BITS, shmem_get##BITS, void, BITS / 8) \
  WARPRAIL_STRIDED(WARPRAIL_LAZY, shmem_iput##BITS, put_strided, void, BITS / 8) \
  WARPRAIL_STRIDED(WARPRAIL_LAZY, shmem_iget##BITS, get_strided, void, BITS / 8)

#define WARPRAIL_RMA(PREFIX, NAME, T)                              \
  WARPRAIL_VALUES(PREFIX, NAME, T)                                 \
  WARPRAIL_BULK(PREFIX, NAME##_put, NAME##_get, T, sizeof(T))      \
  WARPRAIL_STRIDED(PREFIX, NAME##_iput, put_strided, T, sizeof(T)) \
  WARPRAIL_STRIDED(PREFIX, NAME##_iget, get_strided, T, sizeof(T))

WARPRAIL_BULK(WARPRAIL_LAZY, shmem_putmem, shmem_getmem, void, 1)
WARPRAIL_SIZED(8)
WARPRAIL_SIZED(16)
WARPRAIL_SIZED(32)
WARPRAIL_SIZED(64)
WARPRAIL_SIZED(128)
WARPRAIL_GENERIC(WARPRAIL_RMA)
WARPRAIL_BYTE_TYPES(WARPRAIL_RMA)
WARPRAIL_SHORT_TYPES(WARPRAIL_RMA)
WARPRAIL_WORD_TYPES(WARPRAIL_RMA)
WARPRAIL_FLOAT_TYPES(WARPRAIL_RMA)
#ifndef __CUDACC__  // CUDA device code has no long double
WARPRAIL_RMA(WARPRAIL_LAZY, shmem_longdouble, long double)
#endif

#undef WARPRAIL_RMA
#undef WARPRAIL_SIZED
#undef WARPRAIL_STRIDED
#undef WARPRAIL_BULK
#undef WARPRAIL_IN_GROUPS
#undef WARPRAIL_STRIDED_FORM
#undef WARPRAIL_BULK_FORM
#undef WARPRAIL_VALUES

#endif
