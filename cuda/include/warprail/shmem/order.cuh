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

/// Call after a system fence, with the detours as they were before it.
WARPRAIL_INLINE Status quiet_by_proxy(const Ring& ring, Detours detours) {
  Ticket ticket = 0;
  Status status = enqueue(ring, quiet_command(), &ticket);
  if (status == WARPRAIL_OK) status = wait_completed(ring, ticket);
  if (status == WARPRAIL_OK && detours.under_way()) {
    raise_to(&directory(ring)->settled, detours.begun);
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
  const bool all = reaches_all(ctx.ring);
  const Detours detours(ctx.ring);
  warprail::release_writes();
  if (detours.under_way()) return quiet_by_proxy(ctx.ring, detours);
  return all ? warprail::Status{WARPRAIL_OK} : enqueue(ctx.ring, warprail::fence_command());
}

/// Returns once every operation of this PE that happens before it is applied at its target.
/// Scope: one thread. To cover other threads' operations, synchronise with them first.
WARPRAIL_INLINE warprail::Status shmem_quiet(const warprail::Context& ctx) {
  using namespace warprail::detail;
  // These loads travel while the fence does.
  const bool all = reaches_all(ctx.ring);
  const Detours detours(ctx.ring);
  const warprail_device_state* shared = ctx.ring.device;
  const warprail_slot copy = load_slot(reinterpret_cast<const warprail_slot*>(&shared->alarm));
  const u64 alarm = copy.header, copied = copy.value, claim = load(&shared->claim), now = now_ns();
  warprail::release_writes();
  if (!all || detours.under_way()) return quiet_by_proxy(ctx.ring, detours);
  if (all_clear(alarm, claim) && !beyond(now, copied + kAlarmCopyLife)) return WARPRAIL_OK;
  return sticky_lately(ctx.ring, now);
}

#endif
