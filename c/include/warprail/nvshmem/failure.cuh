// What a kernel's failed call does, since NVSHMEM's callers look at no status. Include <nvshmem.h>.
//
// It does not return, so neither its kernel nor the host's wait for that kernel can finish as if
// all had gone well. The host meanwhile prints the error that sticks to the PE, and ends the job.
#ifndef WARPRAIL_NVSHMEM_FAILURE_CUH
#define WARPRAIL_NVSHMEM_FAILURE_CUH

#include <warprail/detail/end_of_job.cuh>
#include <warprail/nvshmem/context.cuh>

namespace warprail {
namespace nv {

/// The policy of every call here; see <warprail/detail/retry.cuh>.
struct AwaitEndOfJob {
  /// If the job goes on, the kernel ends with a launch failure.
  static __device__ __forceinline__ void failed(const Ring& ring) {
    if (detail::await_end_of_job(ring)) detail::exit_thread();
    __trap();
  }
};

/// Returns only if the status is WARPRAIL_OK, and then gives that.
static __device__ __forceinline__ Status checked(Status status) {
  if (WARPRAIL_RARELY(status != WARPRAIL_OK)) AwaitEndOfJob::failed(bare_context().ring);
  return WARPRAIL_OK;
}

/// shmem_p. Until a PE is lost, the directory says what the constants do.
template <class T>
static __device__ __forceinline__ void p(T* dest, T value, int pe) {
  const Context& ctx = bare_context();
  const unsigned place = static_cast<unsigned>(pe) - constants.first_near;
  const detail::u64 heap = constants.near_heaps[min(place, unsigned{kNearPEs})];
  const warprail_slot halted_and_lost =
      detail::load_cached(reinterpret_cast<const warprail_slot*>(&ctx.ring.device->halted));
  const bool open = (heap != 0) & (unsigned(halted_and_lost.header | halted_and_lost.value) == 0);
  if (WARPRAIL_RARELY(!detail::try_store(ctx, open, heap, dest, value))) {
    checked(shmem_p(ctx, dest, value, pe));
  }
}

template <class T, bool kVector = false>
using Condition = detail::Condition<T, kVector, AwaitEndOfJob>;

template <unsigned kKind, class T>
static __device__ __forceinline__ T fetch(const T* word, typename detail::Same<T>::Type operand,
                                          typename detail::Same<T>::Type comparand, int pe) {
  return detail::atomic_value<kKind, T, AwaitEndOfJob>(context(), word, operand, comparand, pe);
}

}  // namespace nv
}  // namespace warprail

#endif
