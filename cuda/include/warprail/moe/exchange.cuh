// The memory of an exchange. Include <warprail/moe.cuh>.
#ifndef WARPRAIL_MOE_EXCHANGE_CUH
#define WARPRAIL_MOE_EXCHANGE_CUH

#include <warprail/shmem.cuh>

namespace warprail {
namespace moe {

constexpr int kMaxExperts = 1024, kMaxTopK = 16;
/// FP8 values have a scale for each run of this many.
constexpr int kScaleRun = 128;

namespace detail {

using u64 = warprail_u64;

/// Starts at zero.
struct State {
  unsigned broken;    // the status of a wait that has failed
  unsigned finished;  // blocks that are through the present send half
  u64 planned;        // the latest round whose plan is complete
};

/// What a bad call leaves for Go: this, plus a token << 8, plus a value << 32.
enum Complaint {
  kBadCount = 1,
  kBadExpert,
  kBadPointer,
  kBadOrder,
  kBadGrid,
  kOtherCount,
  kBroken
};

/// A route is an expert << 16, plus the token's place among those that this PE sends there.
constexpr int kMasked = -1, kRefused = -2;

}  // namespace detail

/// One PE's part in an exchange. Pass it by value; a __grid_constant__ parameter spares a copy.
struct Exchange {
  Context ctx;

  /// The rows that the PE's experts have received: by expert, then by source PE, then by token.
  /// Local expert e has counts[e] rows from offsets[e] on, and offsets ends in their total.
  unsigned char* tokens;  // `hidden` values a row, in FP8 (E4M3) or BF16
  float* scales;          // for FP8, hidden / 128 a row, by which its values are multiplied
  int* sources;           // a row's PE * max_tokens, plus its token there
  int *counts, *offsets;
  unsigned short* outputs;  // for the experts to fill, row for row, in BF16

  // The rest is the library's.
  detail::State* state;
  detail::u64* complaint;  // in host memory
  detail::u64* steps;      // for each block, the halves that it has begun
  detail::u64* flags;      // the round of each PE's latest dispatch, and then of its latest combine
  int* plans;              // two; see Plan
  int* slots;              // for each route, the slot that it fills in a parcel, or -1
  int* bases;              // the first row of each local expert and source
  int* returns;            // each row's place among those that go back to its source
  unsigned char* staged;   // each token as it travels: its values, and then its scales
  unsigned char *outbox, *inbox;        // a parcel for each PE, and with a network one from each
  unsigned char *returning, *returned;  // with a network, the outputs for each PE, and from all
  detail::u64 parcel_bytes, returning_bytes;
  int head_bytes, record_bytes, slot_bytes, value_bytes, row_bytes;

  int experts, local_experts, top_k, hidden, max_tokens;
  int blocks;
  int fp8;
  int networked;  // some PE of the job is not mapped by another
};

namespace detail {

/// What a round's routing comes to. The next round has another, since blocks may drift apart.
struct Plan {
  WARPRAIL_INLINE Plan(const Exchange& x, u64 round)
      : count(x.plans + round % 2 * (2 + x.experts + x.max_tokens * x.top_k)),
        starts(count + 1),
        routes(starts + x.experts + 1) {}
  int* count;   // of tokens
  int* starts;  // for each expert, how many routes lead to earlier ones
  int* routes;  // for each token and choice
};

/// What one PE has for another. Its head is the number of slots, and the plan's starts for that
/// PE's experts and the next. A slot has a record, which is a token and its routes, and then its
/// row, unless the PE is mapped.
struct Parcel {
  WARPRAIL_INLINE Parcel(const Exchange& x, unsigned char* box, int pe)
      : bytes(box + pe * x.parcel_bytes) {}
  WARPRAIL_INLINE int& count() const { return *reinterpret_cast<int*>(bytes); }
  WARPRAIL_INLINE int* starts() const { return reinterpret_cast<int*>(bytes) + 1; }
  WARPRAIL_INLINE unsigned char* slot(const Exchange& x, int i) const {
    return bytes + x.head_bytes + static_cast<u64>(i) * x.slot_bytes;
  }
  WARPRAIL_INLINE int* record(const Exchange& x, int i) const {
    return reinterpret_cast<int*>(slot(x, i));
  }
  unsigned char* bytes;
};

/// Where a PE has that memory, or null if it is not mapped.
template <class T>
WARPRAIL_INLINE T* on(const Exchange& x, T* pointer, int pe) {
  return pe == x.ctx.my_pe ? pointer : shmem_ptr(x.ctx, pointer, pe);
}

WARPRAIL_INLINE bool mapped(const Exchange& x, int pe) { return on(x, x.state, pe) != nullptr; }

/// The parcel that has come from a PE.
WARPRAIL_INLINE Parcel parcel_from(const Exchange& x, int pe) {
  unsigned char* theirs = on(x, x.outbox, pe);
  return theirs != nullptr ? Parcel(x, theirs, x.ctx.my_pe) : Parcel(x, x.inbox, pe);
}

/// Keeps the first complaint, or one of several that come together.
WARPRAIL_INLINE void complain(const Exchange& x, Complaint what, int token, int value) {
  volatile u64* word = x.complaint;
  if (*word != 0 && what != kBroken) return;
  *word =
      what | static_cast<u64>(token) << 8 | static_cast<u64>(static_cast<unsigned>(value)) << 32;
}

}  // namespace detail
}  // namespace moe
}  // namespace warprail

#endif
