// The packets in which a short block travels to a mapped member. Each is a word with 4 bytes of the
// block and a flag, which is the round's number. So a block needs no fence, and any number of
// stripes can send parts of it. Rounds alternate between two sets of places, as with mailboxes.
#ifndef WARPRAIL_COLLECTIVE_PACKETS_CUH
#define WARPRAIL_COLLECTIVE_PACKETS_CUH

#include <warprail/collective/stripe.cuh>

namespace warprail {
namespace detail {

/// The four packets of a vector, which is 16 bytes of a block.
struct PackedVector {
  Bits low, high;
};

/// The packets of a stripe's present round. `at` is a vector's offset in its block.
class Packets {
 public:
  WARPRAIL_INLINE explicit Packets(const Stripe& stripe) : stripe_(stripe) {}

  /// Starts the loads of the team's layout, which all other methods need.
  WARPRAIL_INLINE void load_layout() {
    capacity_ = load_settled(&stripe_.state()->eager_bytes);
    start_ = load_settled(&stripe_.state()->packets_at);
  }

  /// The longest block.
  WARPRAIL_INLINE unsigned capacity() const { return capacity_; }

  WARPRAIL_INLINE void send(Member to, unsigned at, Bits bits) const {
    const u64 there = stripe_.view(to, place(stripe_.me(), at)), mark = flag();
    write<kHeapSide, 16>(there, {mark | (bits.low & kData), mark | bits.low >> 32});
    write<kHeapSide, 16>(there + capacity_, {mark | (bits.high & kData), mark | bits.high >> 32});
  }

  /// Reads what lies at the place of a sender's vector, which may be of an earlier round.
  WARPRAIL_INLINE PackedVector fetch(unsigned sender, unsigned at) const {
    const u64 first = place(sender, at);
    return {read<kHeapSide, 16>(first), read<kHeapSide, 16>(first + capacity_)};
  }

  WARPRAIL_INLINE bool has_come(PackedVector got) const {
    const u64 mark = flag();
    const u64 stale = (got.low.low ^ mark) | (got.low.high ^ mark) | (got.high.low ^ mark) |
                      (got.high.high ^ mark);
    return stale >> 32 == 0;
  }

  static WARPRAIL_INLINE Bits unpack(PackedVector got) {
    return {(got.low.low & kData) | got.low.high << 32,
            (got.high.low & kData) | got.high.high << 32};
  }

  /// Waits for a sender's vector, for as long as the PE's timeout allows.
  WARPRAIL_INLINE Status await(unsigned sender, unsigned at) const {
    Status status = WARPRAIL_OK;
    WARPRAIL_ROLLED
    for (unsigned i = 0; i < 4 && status == WARPRAIL_OK; ++i) {
      const u64 packet = place(sender, at) + i % 2 * 8 + i / 2 * capacity_;
      status =
          stripe_.await_slowly(reinterpret_cast<const u64*>(packet), ~kData, flag(), sender, false);
    }
    return status;
  }

 private:
  static constexpr u64 kData = 0xffffffff;

  WARPRAIL_INLINE u64 flag() const { return (stripe_.round | 1u << 31) << 32; }

  /// Where the first two packets of a sender's vector arrive. The others lie capacity_ on.
  WARPRAIL_INLINE u64 place(unsigned sender, unsigned at) const {
    const unsigned index = static_cast<unsigned>(stripe_.round % 2) * stripe_.size() + sender;
    return to_u64(stripe_.state()) + (start_ + index * 2 * capacity_ + at);
  }

  const Stripe& stripe_;
  unsigned capacity_ = 0, start_ = 0;
};

}  // namespace detail
}  // namespace warprail

#endif
