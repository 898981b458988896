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
struct Standing {
  u64 begun, settled;                // counts of proxied operations: none is under way if equal
  u64 alarm, copied, claim, halted;  // as in warprail_device_state
  u64 reach, now;
  WARPRAIL_INLINE bool all() const { return (reach & WARPRAIL_REACH_ALL) != 0; }
  WARPRAIL_INLINE bool clear() const { return all_clear(alarm, claim, halted); }
  WARPRAIL_INLINE bool detours() const { return begun != settled; }
};

/// A system fence that also loads the ordering state. The loads overlap the fence, and so cost no
/// further round trip.
WARPRAIL_INLINE Standing fence_and_look(const Ring& ring) {
  const warprail_directory* all = directory(ring);
  const u64 settled = load(&all->settled);  // first, so that it is no newer than `begun`
  const warprail_slot begun = load_slot(reinterpret_cast<const warprail_slot*>(&all->detours));
  const warprail_slot alarm =
      load_slot(reinterpret_cast<const warprail_slot*>(&ring.device->alarm));
  const u64 claim = load(&ring.device->claim), halted = load(&ring.device->halted),
            how = reach(ring);
  fence();
  // The assembler would move the first use of these values, and so the wait for them, ahead of the
  // fence. It cannot once they depend on the clock, whose top bit is 0.
  const u64 now = now_ns(), zero = now >> 63;
  return {(begun.header ^ zero) + (begun.value ^ zero),
          settled ^ zero,
          alarm.header ^ zero,
          alarm.value ^ zero,
          claim ^ zero,
          halted ^ zero,
          how ^ zero,
          now};
}

/// Has the proxy complete every earlier command, and then counts the proxied operations that
/// `standing` saw as settled.
WARPRAIL_INLINE Status quiet_by_proxy(const Ring& ring, const Standing& standing) {
  Ticket ticket = 0;
  Status status = enqueue(ring, quiet_command(), &ticket);
  if (status == WARPRAIL_OK) status = wait_completed(ring, ticket);
  if (status == WARPRAIL_OK && standing.detours()) {
    raise_to(&directory(ring)->settled, standing.begun);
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
  const Standing standing = fence_and_look(ctx.ring);
  if (WARPRAIL_RARELY(standing.detours())) return quiet_by_proxy(ctx.ring, standing);
  return standing.all() ? warprail::Status{WARPRAIL_OK}
                        : enqueue(ctx.ring, warprail::fence_command());
}

/// Returns once every operation of this PE that happens before it is applied at its target.
/// Scope: one thread. To cover other threads' operations, synchronise with them first.
WARPRAIL_INLINE warprail::Status shmem_quiet(const warprail::Context& ctx) {
  using namespace warprail::detail;
  const Standing standing = fence_and_look(ctx.ring);
  const bool direct = standing.all() & !standing.detours();
  const bool fresh = !beyond(standing.now, standing.copied + kAlarmCopyLife);
  if (WARPRAIL_MOSTLY(direct & fresh & standing.clear())) return WARPRAIL_OK;
  return direct ? sticky_lately(ctx.ring, standing.now) : quiet_by_proxy(ctx.ring, standing);
}

#endif
