// A short cut into the device heap. A few words from a peer take the host several microseconds to
// store through the driver, so one thread that is waiting anyway fetches and stores them instead.
//
// The thread opens a numbered lease. The host may leave one letter for it, and then waits until the
// lease is closed, which also says whether the letter was applied. If not, it uses the driver. So
// each letter is applied once, with no atomic shared by the two sides, and nothing waits for a
// thread that is not already running.
//
// Reading the letter after its lease would take two trips over the bus. So both are read at once,
// and a letter that leaves its last slot free carries a seal there, which shows that it came whole.
#ifndef WARPRAIL_DETAIL_MAILBOX_CUH
#define WARPRAIL_DETAIL_MAILBOX_CUH

#include <warprail/detail/alarm.cuh>

namespace warprail {
namespace detail {

/// A hash of a letter's first two stores and its lease. The host has the same in mailbox.go.
WARPRAIL_INLINE u64 seal_of(const warprail_slot* letter, u64 lease) {
  const u64 words[] = {letter[0].header, letter[0].value, letter[1].header, letter[1].value};
  u64 seal = lease * WARPRAIL_MAIL_FACTOR;
  for (const u64 word : words) seal = (seal ^ seal >> 32 ^ word) * WARPRAIL_MAIL_FACTOR;
  return seal;
}

/// One wait's part in that. Every wait that calls poll() must call leave().
class Listener {
 public:
  /// Applies a letter if there is one, or else offers to. It does nothing while another thread
  /// listens.
  WARPRAIL_INLINE void poll(const warprail_context& ctx) {
    warprail_device_state* shared = ctx.ring.device;
    if (!locked_) {
      if (WARPRAIL_RARELY(is_stale(ctx.ring))) return;
      if (load(&shared->inline_lock) != 0 || !replace(&shared->inline_lock, 0, 1)) return;
      fence_device();
      locked_ = true;
      state_ = load(&shared->inline_state);
    }
    if (!open()) tell(ctx, state_ + kStep);

    const u64 lease = state_ >> 32;
    warprail_slot letter[WARPRAIL_INLINE_STORES];
    fetch(ctx, letter);
    if (load_acquire(&ctx.ring.host->inline_delivery.lease) != lease) return;
    if (letter[2].header != 0 || letter[2].value != seal_of(letter, lease)) fetch(ctx, letter);
    for (int i = 0; i < WARPRAIL_INLINE_STORES; ++i) apply(ctx, letter[i]);
    fence_device();  // the driver's next copy, and every thread, sees the words
    tell(ctx, (state_ + kStep) >> 32 << 32 | lease);
  }

  WARPRAIL_INLINE void leave(const warprail_context& ctx) {
    if (!locked_) return;
    if (open()) tell(ctx, state_ + kStep);
    store(&ctx.ring.device->inline_state, state_);
    fence_device();
    store(&ctx.ring.device->inline_lock, 0);
  }

 private:
  static constexpr u64 kStep = 1ull << 32;

  WARPRAIL_INLINE bool open() const { return state_ & kStep; }

  WARPRAIL_INLINE void tell(const warprail_context& ctx, u64 state) {
    store(&ctx.ring.host->inline_delivery.state, state_ = state);
  }

  static WARPRAIL_INLINE void fetch(const warprail_context& ctx, warprail_slot* letter) {
    for (int i = 0; i < WARPRAIL_INLINE_STORES; ++i)
      letter[i] = load_slot(ctx.ring.host->inline_delivery.stores[i]);
  }

  static WARPRAIL_INLINE void apply(const warprail_context& ctx, warprail_slot word) {
    const u64 how = word.header >> WARPRAIL_PE_SHIFT;
    const u64 at = ctx.device_heap.base + (word.header & ((1ull << WARPRAIL_PE_SHIFT) - 1));
    if (how & WARPRAIL_MAIL_ORDERED) fence_device();
    if (how & WARPRAIL_MAIL_ADD) word.value += load(reinterpret_cast<u64*>(at));
    if (how & WARPRAIL_MAIL_WORD) store(reinterpret_cast<u64*>(at), word.value);
    if (how & WARPRAIL_MAIL_HALF) store_half(reinterpret_cast<unsigned*>(at), word.value);
  }

  u64 state_ = 0;
  bool locked_ = false;
};

}  // namespace detail
}  // namespace warprail

#endif
