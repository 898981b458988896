// What a PE's kernels know of the job: which PEs are mapped, how far the heaps have grown, which
// buffers are registered, and whether work for a mapped PE is still on its way through the proxy.
#ifndef WARPRAIL_DETAIL_DIRECTORY_CUH
#define WARPRAIL_DETAIL_DIRECTORY_CUH

#include <warprail/detail/error.cuh>

namespace warprail {
namespace detail {

constexpr u64 kDeviceBit = 1ull << WARPRAIL_DEVICE_BIT;
/// The address of memory that is in no heap.
constexpr u64 kNowhere = ~0ull;

WARPRAIL_INLINE warprail_directory* directory(const warprail_ring& ring) {
  return &ring.device->directory;
}

/// The directory's `reach`, and then its `extents`. Every use is the same load, so a call makes it
/// once.
WARPRAIL_INLINE warprail_slot reach_and_extents(const warprail_ring& ring) {
  return load_constant(reinterpret_cast<const warprail_slot*>(&directory(ring)->reach));
}

/// The PE's WARPRAIL_REACH_* bits. A stale kernel gets none, so its fences and quiets go to the
/// ring, which refuses them.
WARPRAIL_INLINE u64 reach(const warprail_ring& ring) {
  const u64 bits = reach_and_extents(ring).header;
  return is_stale(ring) ? 0 : bits;
}

/// Whether all PEs are mapped, so that kernels apply the device heaps' atomics themselves.
WARPRAIL_INLINE bool all_mapped(const warprail_ring& ring) {
  return (reach_and_extents(ring).header & WARPRAIL_REACH_ALL) != 0;
}

/// How this PE reaches another. Any number may be looked up, so a call can do it before its checks,
/// where the compiler can lift it out of the caller's loop.
class Peer {
 public:
  WARPRAIL_INLINE Peer(const warprail_ring& ring, int pe)
      : heaps_(load_constant(directory(ring)->peers + (pe & (WARPRAIL_MAX_PES - 1)))),
        mapped_(heaps_.host != 0),
        all_(all_mapped(ring)) {}

  WARPRAIL_INLINE bool mapped() const { return mapped_; }

  /// Whether kernels apply the atomics and signal adds of this address themselves.
  WARPRAIL_INLINE bool applies(u64 address) const {
    return mapped_ && all_ && (address & kDeviceBit) != 0;
  }

  /// Whether the address lies in this GPU's own memory.
  WARPRAIL_INLINE bool on_this_gpu(u64 address) const {
    return (address & kDeviceBit) != 0 && (heaps_.device & 1) != 0;
  }

  /// Where kernels see an address of a mapped PE.
  WARPRAIL_INLINE u64 at(u64 address) const {
    return address + (address & kDeviceBit ? (heaps_.device & ~1ull) - kDeviceBit : heaps_.host);
  }

 private:
  warprail_peer heaps_;
  bool mapped_, all_;
};

/// Counts a proxied operation: a command for a mapped PE, which a later load or store could
/// overtake. Call it after the push. Fences and quiets then go to the proxy until one has completed
/// it.
WARPRAIL_INLINE void count_proxied_op(const warprail_ring& ring) {
  const Lanes lanes(reinterpret_cast<u64>(ring.device));
  if (lanes.leads()) add_to(&directory(ring)->proxied_ops, 1);
  lanes.sync();
}

/// The cell of `updates` for a word of a PE. Several words share each.
WARPRAIL_INLINE u64* update_cell(const warprail_ring& ring, int pe, u64 word) {
  const unsigned key = static_cast<unsigned>(word / 8) + static_cast<unsigned>(pe) * 0x10001u;
  return &directory(ring)->updates[key * 0x9e3779b1u >> (32 - WARPRAIL_LOG2_UPDATE_CELLS)];
}

/// Notes that the push which ends at ticket `last` has a signal or an atomic for a word of a mapped
/// PE. The caller's later signal that sets the word must not overtake it.
WARPRAIL_INLINE void note_update(const warprail_ring& ring, int pe, u64 word, u64 last) {
  if (word & kDeviceBit) advance_to(update_cell(ring, pe, word), last + 1);
}

/// Whether an update that the caller has noted for this word may be incomplete, since no later
/// quiet has ended. After false, a fence orders a store behind those updates.
WARPRAIL_INLINE bool update_under_way(const warprail_ring& ring, int pe, u64 word) {
  u64* copy = &ring.device->counters.completed;
  const u64 end = load_cached(update_cell(ring, pe, word));
  if (WARPRAIL_MOSTLY(!beyond(end, load(copy)))) return false;
  const u64 completed = load_acquire(&ring.host->completed);
  advance_to(copy, completed);  // a step back could leave a waiter behind the one that polls
  return beyond(end, completed);
}

/// A local reference, as abi.h describes it: memory of this PE that the proxy can read and write.
struct LocalRef {
  u64 address = kNowhere;
  unsigned buffer = 0;  // 0 for the heaps, or 1 plus the index of a registered buffer
  WARPRAIL_INLINE bool found() const { return address != kNowhere; }
};

/// Looks for a registered buffer that holds the whole range.
WARPRAIL_INLINE LocalRef find_buffer(const warprail_ring& ring, const void* pointer, u64 bytes) {
  const warprail_directory* all = directory(ring);
  const unsigned count = static_cast<unsigned>(load(&all->buffer_count));
  WARPRAIL_ROLLED
  for (unsigned i = 0; i < count; ++i) {
    const warprail_heap* buffer = &all->buffers[i];
    const u64 size = load_acquire(&buffer->size);
    if (size < bytes) continue;
    const u64 offset = reinterpret_cast<u64>(pointer) - load_acquire(&buffer->base);
    // The entry may have passed to another buffer between the two loads.
    if (offset <= size - bytes && load(&buffer->size) == size) return {offset, i + 1};
  }
  return {};
}

}  // namespace detail
}  // namespace warprail

#endif
