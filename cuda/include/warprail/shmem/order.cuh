// Fence and quiet. Include <warprail/shmem.cuh>.
//
// A system fence orders and completes stores to mapped PEs, and the proxy does so for commands.
// Only a quiet can order a command ahead of a later store, so a fence becomes one while a command
// for a mapped PE may be under way.
#ifndef WARPRAIL_SHMEM_ORDER_CUH
#define WARPRAIL_SHMEM_ORDER_CUH

#include <warprail/proxy.cuh>

namespace warprail {
namespace detail {

/// What a fence or quiet needs to know of the work that happens before it.
struct OrderState {
  u64 begun, completed;  // counts of proxied operations: none is under way if equal
  u64 async_error, copied, last_fault, halted;  // as in warprail_device_state
  u64 reach, now;
  WARPRAIL_INLINE bool all_mapped() const { return (reach & WARPRAIL_REACH_ALL) != 0; }
  WARPRAIL_INLINE bool ok() const { return no_error(async_error, last_fault, halted); }
  WARPRAIL_INLINE bool proxied() const { return begun != completed; }
};

/// A system fence that also loads the ordering state. The loads overlap the fence, and so cost no
/// further round trip.
WARPRAIL_INLINE OrderState fence_and_load(const Ring& ring) {
  const warprail_directory* all = directory(ring);
  const u64 completed = load(&all->completed_ops);  // first, so that it is no newer than `begun`
  const warprail_slot begun = load_slot(reinterpret_cast<const warprail_slot*>(&all->proxied_ops));
  const warprail_slot async_error =
      load_slot(reinterpret_cast<const warprail_slot*>(&ring.device->async_error));
  const u64 last_fault = load(&ring.device->last_fault), halted = load(&ring.device->halted),
            how = reach(ring);
  fence();
  // The assembler would move the first use of these values, and so the wait for them, ahead of the
  // fence. It cannot once they depend on the clock, whose top bit is 0.
  const u64 now = now_ns(), zero = now >> 63;
  return {(begun.header ^ zero) + (begun.value ^ zero),
          completed ^ zero,
          async_error.header ^ zero,
          async_error.value ^ zero,
          last_fault ^ zero,
          halted ^ zero,
          how ^ zero,
          now};
}

/// Whether the proxy may hold an operation that ended kernels or the host have issued.
WARPRAIL_INLINE bool may_be_in_proxy(const Ring& ring) {
  const warprail_directory* all = directory(ring);
  const u64 completed = load(&all->completed_ops);
  const warprail_slot begun = load_slot(reinterpret_cast<const warprail_slot*>(&all->proxied_ops));
  return !all_mapped(ring) | (begun.header + begun.value != completed);
}

/// Has the proxy complete every earlier command, and then counts the proxied operations that
/// `state` saw as completed.
WARPRAIL_INLINE Status quiet_by_proxy(const Ring& ring, const OrderState& state) {
  Ticket ticket = 0;
  Status status = enqueue(ring, quiet_command(), &ticket);
  if (status == WARPRAIL_OK) status = wait_completed(ring, ticket);
  if (status == WARPRAIL_OK && state.proxied()) {
    raise_to(&directory(ring)->completed_ops, state.begun);
  }
  return status;
}

}  // namespace detail
}  // namespace warprail

/// Orders, for each PE, the puts, atomics and signals that happen before it ahead of those after
/// it. Scope: one thread. Completion: none is promised.
template <class = void>
WARPRAIL_INLINE warprail::Status shmem_fence(const warprail::Context& ctx) {
  using namespace warprail::detail;
  const OrderState state = fence_and_load(ctx.ring);
  if (WARPRAIL_RARELY(state.proxied())) return quiet_by_proxy(ctx.ring, state);
  return state.all_mapped() ? warprail::Status{WARPRAIL_OK}
                            : enqueue(ctx.ring, warprail::fence_command());
}

/// Returns once every operation of this PE that happens before it is applied at its target.
/// Scope: one thread. To cover other threads' operations, synchronise with them first.
WARPRAIL_INLINE warprail::Status shmem_quiet(const warprail::Context& ctx) {
  using namespace warprail::detail;
  const OrderState state = fence_and_load(ctx.ring);
  const bool direct = state.all_mapped() & !state.proxied();
  const bool fresh = !beyond(state.now, state.copied + kErrorCopyNs);
  if (WARPRAIL_MOSTLY(direct & fresh & state.ok())) return WARPRAIL_OK;
  return direct ? cached_sticky_error(ctx.ring, state.now) : quiet_by_proxy(ctx.ring, state);
}

#endif
