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

/// What an exchange's blocks share. It starts as zeros.
struct State {
  unsigned broken;    // the status of a wait that has failed
  unsigned finished;  // blocks that are through the present send half
  u64 planned;        // the latest round whose plan is complete
};

/// What a bad call leaves for Go in Workspace::error: this code, plus a token << 8, plus a value <<
/// 32.
enum ErrorCode {
  kBadCount = 1,
  kBadExpert,
  kBadPointer,
  kBadOrder,
  kBadGrid,
  kOtherCount,
  kBroken
};

/// A route is one choice of a token: the expert << 16, plus the token's index among those that this
/// PE sends there. These two stand for a choice of no expert, and of one that does not exist.
constexpr int kMasked = -1, kRefused = -2;

/// The library's own memory. All but `error` lies in the device heap.
struct Workspace {
  State* state;
  u64* error;             // in host memory; see ErrorCode
  u64* steps;             // for each block, the halves that it has begun
  u64* flags;             // the round of each PE's latest dispatch, and then of its latest combine
  int* plans;             // two; see Plan
  int* slots;             // for each route, the slot that it fills in a message, or -1
  int* bases;             // the first row of each local expert and source
  int* returns;           // each row's index among those that go back to its source
  unsigned char* staged;  // each token as it travels: its values, and then its scales
  unsigned char* messages_out;  // a Message for each PE
  unsigned char* messages_in;   // with a network, a Message from each PE
  unsigned char* outputs_out;   // with a network, the experts' outputs for each PE
  unsigned char* outputs_in;    // with a network, the outputs from all PEs
  u64 message_stride;           // the bytes from one PE's Message to the next's
  u64 outputs_stride;           // the same in outputs_out
};

/// Lengths in bytes.
struct Sizes {
  int head, record, slot;  // the parts of a Message
  int values;              // a token's, without its scales
  int row;                 // a token's values and scales
};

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

  detail::Workspace work;  // the library's
  detail::Sizes bytes;     // the library's

  int experts, local_experts, top_k, hidden, max_tokens;
  int blocks;
  int fp8;
  int networked;  // some PE of the job is not mapped by another
};

namespace detail {

/// A round's routes, and their counts. Rounds alternate between two plans, since some blocks may
/// still read one while block 0 makes the next.
struct Plan {
  WARPRAIL_INLINE Plan(const Exchange& x, u64 round)
      : count(x.work.plans + round % 2 * (2 + x.experts + x.max_tokens * x.top_k)),
        starts(count + 1),
        routes(starts + x.experts + 1) {}
  int* count;   // of tokens
  int* starts;  // for each expert, how many routes lead to earlier ones
  int* routes;  // for each token and choice
};

/// What a dispatch sends from one PE to another. Its head is the number of slots, and the plan's
/// starts for the receiver's experts and the next. A slot has a record, which is a token's index
/// and its routes, and then its row, unless the receiver is mapped and reads the row where it is
/// staged.
struct Message {
  WARPRAIL_INLINE Message(const Exchange& x, unsigned char* buffers, int pe)
      : bytes(buffers + pe * x.work.message_stride) {}
  WARPRAIL_INLINE int& count() const { return *reinterpret_cast<int*>(bytes); }
  WARPRAIL_INLINE int* starts() const { return reinterpret_cast<int*>(bytes) + 1; }
  WARPRAIL_INLINE unsigned char* slot(const Exchange& x, int i) const {
    return bytes + x.bytes.head + static_cast<u64>(i) * x.bytes.slot;
  }
  WARPRAIL_INLINE int* record(const Exchange& x, int i) const {
    return reinterpret_cast<int*>(slot(x, i));
  }
  unsigned char* bytes;
};

/// Where this kernel sees that symmetric memory on a PE, or null if the PE is not mapped.
template <class T>
WARPRAIL_INLINE T* on_pe(const Exchange& x, T* pointer, int pe) {
  return pe == x.ctx.my_pe ? pointer : shmem_ptr(x.ctx, pointer, pe);
}

WARPRAIL_INLINE bool mapped(const Exchange& x, int pe) {
  return on_pe(x, x.work.state, pe) != nullptr;
}

/// The message from a PE: in that PE's own memory if it is mapped, and otherwise where it was put.
WARPRAIL_INLINE Message message_from(const Exchange& x, int pe) {
  unsigned char* theirs = on_pe(x, x.work.messages_out, pe);
  return theirs != nullptr ? Message(x, theirs, x.ctx.my_pe) : Message(x, x.work.messages_in, pe);
}

/// Reports a bad call to Go. The first report is kept, or one of several that come together; only
/// kBroken overwrites another.
WARPRAIL_INLINE void report_error(const Exchange& x, ErrorCode what, int token, int value) {
  volatile u64* word = x.work.error;
  if (*word != 0 && what != kBroken) return;
  *word =
      what | static_cast<u64>(token) << 8 | static_cast<u64>(static_cast<unsigned>(value)) << 32;
}

}  // namespace detail
}  // namespace moe
}  // namespace warprail

#endif
