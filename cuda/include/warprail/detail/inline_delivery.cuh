// Inline delivery: a fast path into the device heap. A few words from a peer take the host several
// microseconds to store through the driver, so one thread that is waiting anyway fetches and stores
// them instead.
//
// The thread opens a numbered lease. The host may post one batch of stores for it, and then waits
// until the lease is closed, which also says whether the batch was applied. If not, it uses the
// driver. So each batch is applied once, with no atomic shared by the two sides, and nothing waits
// for a thread that is not already running.
//
// Reading the batch after its lease would take two trips over the bus. So both are read at once,
// and a batch that leaves its last slot free has a checksum there, which shows that the read saw
// all of it. A batch's first store may stand for a payload of many words, which takes a second
// trip.
#ifndef WARPRAIL_DETAIL_INLINE_DELIVERY_CUH
#define WARPRAIL_DETAIL_INLINE_DELIVERY_CUH

#include <warprail/detail/access.cuh>
#include <warprail/detail/error.cuh>

namespace warprail {
namespace detail {

/// A hash of a batch's first two stores and its lease. The host computes the same in
/// ring/inline.go.
WARPRAIL_INLINE u64 checksum_of(const warprail_slot* stores, u64 lease) {
  const u64 words[] = {stores[0].header, stores[0].value, stores[1].header, stores[1].value};
  u64 checksum = lease * WARPRAIL_INLINE_HASH_FACTOR;
  for (const u64 word : words)
    checksum = (checksum ^ checksum >> 32 ^ word) * WARPRAIL_INLINE_HASH_FACTOR;
  return checksum;
}

/// Receives inline deliveries for the length of one wait. Every wait that calls poll() must call
/// leave().
class InlineReceiver {
 public:
  /// Applies the host's batch if there is one, or else keeps a lease open for it. It does nothing
  /// while another thread of the PE is the receiver.
  WARPRAIL_INLINE void poll(const warprail_context& ctx) {
    warprail_device_state* shared = ctx.ring.device;
    if (!locked_) {
      if (WARPRAIL_RARELY(is_stale(ctx.ring))) return;
      if (load(&shared->inline_lock) != 0 || !compare_and_swap(&shared->inline_lock, 0, 1)) return;
      fence_device();
      locked_ = true;
      state_ = load(&shared->inline_state);
    }
    if (!open()) publish(ctx, state_ + kStep);

    const u64 lease = state_ >> 32;
    warprail_slot stores[WARPRAIL_INLINE_STORES];
    fetch(ctx, stores);
    if (load_acquire(&ctx.ring.host->inline_delivery.lease) != lease) return;
    if (stores[2].header != 0 || stores[2].value != checksum_of(stores, lease)) fetch(ctx, stores);
    if (stores[0].header >> WARPRAIL_PE_SHIFT & WARPRAIL_STORE_PAYLOAD) {
      store_payload(ctx, address_of(ctx, stores[0]), static_cast<unsigned>(stores[0].value));
      stores[0] = {};
    }
    for (int i = 0; i < WARPRAIL_INLINE_STORES; ++i) apply(ctx, stores[i]);
    fence_device();  // the driver's next copy, and every thread, sees the words
    publish(ctx, (state_ + kStep) >> 32 << 32 | lease);
  }

  /// Closes the lease, if one is open, and lets another thread be the receiver.
  WARPRAIL_INLINE void leave(const warprail_context& ctx) {
    if (!locked_) return;
    if (open()) publish(ctx, state_ + kStep);
    store(&ctx.ring.device->inline_state, state_);
    fence_device();
    store(&ctx.ring.device->inline_lock, 0);
  }

 private:
  static constexpr u64 kStep = 1ull << 32;

  WARPRAIL_INLINE bool open() const { return state_ & kStep; }

  WARPRAIL_INLINE void publish(const warprail_context& ctx, u64 state) {
    store(&ctx.ring.host->inline_delivery.state, state_ = state);
  }

  static WARPRAIL_INLINE void fetch(const warprail_context& ctx, warprail_slot* stores) {
    for (int i = 0; i < WARPRAIL_INLINE_STORES; ++i)
      stores[i] = load_slot(ctx.ring.host->inline_delivery.stores[i]);
  }

  static WARPRAIL_INLINE u64 address_of(const warprail_context& ctx, warprail_slot word) {
    return ctx.device_heap.base + (word.header & ((1ull << WARPRAIL_PE_SHIFT) - 1));
  }

  static WARPRAIL_INLINE void apply(const warprail_context& ctx, warprail_slot word) {
    const u64 how = word.header >> WARPRAIL_PE_SHIFT;
    const u64 at = address_of(ctx, word);
    if (how & WARPRAIL_STORE_ORDERED) fence_device();
    if (how & WARPRAIL_STORE_ADD) word.value += load(reinterpret_cast<u64*>(at));
    if (how & WARPRAIL_STORE_8_BYTES) store(reinterpret_cast<u64*>(at), word.value);
    if (how & WARPRAIL_STORE_4_BYTES) store_u32(reinterpret_cast<unsigned*>(at), word.value);
  }

  /// One thread has registers for only a few words. So it first loads a little of every line, in
  /// one trip over the bus, and then finds the words in the L1 cache.
  static WARPRAIL_INLINE void store_payload(const warprail_context& ctx, u64 at, unsigned words) {
    const auto* line = ctx.ring.host->inline_delivery.payload;
    unsigned all = ~0u;
    WARPRAIL_UNROLLED
    for (unsigned i = 0; i < WARPRAIL_INLINE_WORDS / 4; ++i) {
      all &= load_cached(reinterpret_cast<const unsigned*>(line[i]));
    }
    if (all == 1) sleep_ns(0);  // the assembler drops loads that nothing uses
    WARPRAIL_ROLLED
    for (unsigned done = 0; done < words; done += 8, at += 64, line += 2) {
      warprail_slot pairs[4];
      WARPRAIL_UNROLLED
      for (unsigned i = 0; i < 4; ++i) {
        pairs[i] = load_cached(reinterpret_cast<const warprail_slot*>(line[i / 2]) + i % 2);
      }
      WARPRAIL_UNROLLED
      for (unsigned i = 0; i < 8; ++i) {
        const u64 word = i % 2 == 0 ? pairs[i / 2].header : pairs[i / 2].value;
        if (done + i < words) write<kCallerSide, 8>(at + 8 * i, {word, 0});
      }
    }
  }

  u64 state_ = 0;
  bool locked_ = false;
};

}  // namespace detail
}  // namespace warprail

#endif
