// Puts, gets and signals. Include <warprail/shmem.cuh>.
#ifndef WARPRAIL_SHMEM_RMA_CUH
#define WARPRAIL_SHMEM_RMA_CUH

#include <warprail/detail/lazy.cuh>
#include <warprail/detail/strided.cuh>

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
/// with no error, unless that is a mapped PE and the pointer lies within a heap's extent.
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

// typed.cuh defines the calls below.
//
// One value, from one thread. A p has nothing to wait for, so p_nbi is the same call.
//
//   shmem[_TYPE]_p[_nbi](ctx, dest, value, pe)
//   shmem[_TYPE]_g(ctx, source, pe), which gives 0 on failure
//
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

#endif
