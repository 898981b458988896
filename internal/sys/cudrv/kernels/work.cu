// The kernels that move bytes and apply atomics for the host. work.ptx is built from this file, by
// go generate.
//
// A kernel is only an offer. The program may block its launch, fill the GPU, or hold up its
// hardware queue, and the host must then be able to do the work in another way. So the host can
// withdraw a kernel:
//
//   each block:  stores its ticket in `begun`, fences, and loads `withdrawn`
//   the host:    stores the ticket in `withdrawn`, fences, and loads `begun`
//
// At least one side sees the other's store. If the host does not find the ticket, every block will
// find it withdrawn, and touch nothing but these words. If it does, it waits for the outcome, which
// the first block to get that far decides for all. No block waits for another, and each that ends
// makes room for the next, so a kernel that has begun ends whatever else the GPU runs.
//
// Both words lie in device memory, which keeps the kernel's side off the bus. The host reaches them
// from a private context.
//
// A launch takes longer than short work does. In a run of short work, the host therefore asks the
// kernel to linger. Once that kernel has done its work, it watches a pinned mailbox for the next
// ticket, and always replies to that ticket: as to any other if the work comes within a few
// microseconds, and otherwise by declining it. A later ticket in the mailbox dismisses the kernel.
#include <stddef.h>

#include "move.h"

namespace {

WR_DEVICE wr_offer_state& state_of(const wr_work& work) {
  return moves::at<wr_offer_state>(work.state);
}

// Has the block's threads copy the work into shared memory.
template <class Word>
WR_DEVICE void share(wr_work& work, const Word* from) {
  constexpr unsigned kWords = sizeof work / 8, kEach = (kWords + 31) / 32;
  uint64_t words[kEach];  // so that the loads overlap
  for (unsigned i = 0, at = threadIdx.x; i < kEach; i++, at += blockDim.x) {
    if (at < kWords) words[i] = from[at];
  }
  for (unsigned i = 0, at = threadIdx.x; i < kEach; i++, at += blockDim.x) {
    if (at < kWords) reinterpret_cast<uint64_t*>(&work)[at] = words[i];
  }
  __syncthreads();
}

// Whether the kernel is to do its work. Every thread calls it.
WR_DEVICE bool begin(const wr_work& work) {
  unsigned outcome = 0;
  if (threadIdx.x == 0) {
    volatile wr_offer_state& state = state_of(work);
    state.begun = work.ticket;
    __threadfence();
    outcome = state.withdrawn == work.ticket ? WR_OFFER_DECLINED : WR_OFFER_DONE;
    if (gridDim.x > 1) {
      const unsigned decided = atomicCAS(&state_of(work).outcome, 0, outcome);
      if (decided != 0) outcome = decided;
    }
  }
  return __syncthreads_or(outcome == WR_OFFER_DONE);
}

WR_DEVICE void fence(const wr_work& work) {
  if (work.within_gpu) {
    __threadfence();
  } else {
    __threadfence_system();
  }
}

// Makes the block's stores visible. It returns true in one thread, once every block has got here.
WR_DEVICE bool is_last(const wr_work& work) {
  __syncthreads();
  if (threadIdx.x != 0) return false;
  fence(work);
  if (gridDim.x == 1) return true;
  if (atomicInc(&state_of(work).finished, gridDim.x - 1) != gridDim.x - 1) return false;
  state_of(work).outcome = 0;
  fence(work);
  return true;
}

WR_DEVICE void reply(const wr_work& work, bool done) {
  moves::at<volatile uint64_t>(work.reply) =
      work.ticket + (done ? WR_OFFER_DONE : WR_OFFER_DECLINED);
}

template <class Word>
WR_DEVICE Word apply(unsigned kind, uint64_t address, Word value, Word comparand) {
  Word* word = &moves::at<Word>(address);
  switch (kind) {
    case 0:
      return *static_cast<volatile Word*>(word);
    case 1:
      return atomicExch_system(word, value);
    case 2:
      return atomicCAS_system(word, comparand, value);
    case 3:
      return atomicAdd_system(word, value);
    case 4:
      return atomicAnd_system(word, value);
    case 5:
      return atomicOr_system(word, value);
    default:
      return atomicXor_system(word, value);
  }
}

// Applies an atomic of any kind in abi.h, and returns the word's old value.
WR_DEVICE uint64_t apply_kind(unsigned kind, uint64_t address, uint64_t value, uint64_t comparand) {
  constexpr unsigned kFloatAdd = 7, kWide = 8, kHalf = 16;
  if (kind == kFloatAdd + kHalf) {
    unsigned short old;
    asm volatile("atom.relaxed.sys.add.noftz.f16 %0, [%1], %2;"
                 : "=h"(old)
                 : "l"(address), "h"(static_cast<unsigned short>(value))
                 : "memory");
    return old;
  }
  if (kind == kFloatAdd) {
    return __float_as_uint(atomicAdd_system(&moves::at<float>(address), __uint_as_float(value)));
  }
  if (kind == kFloatAdd + kWide) {
    const double operand = __longlong_as_double(value);
    return __double_as_longlong(atomicAdd_system(&moves::at<double>(address), operand));
  }
  if (kind & kWide) return apply<unsigned long long>(kind - kWide, address, value, comparand);
  return apply<unsigned>(kind, address, unsigned(value), unsigned(comparand));
}

// Applies up to 32 operations, one for each live lane. In each round a lane runs unless an earlier
// one still waits with the same 8 bytes, or an ordered operation lies between. The first waiting
// lane always runs, so there are at most 32 rounds.
WR_DEVICE void apply_group(uint64_t entry, bool live) {
  constexpr unsigned kAll = ~0u;
  const unsigned me = 1u << threadIdx.x, below = me - 1;
  const ulonglong2 head = live ? __ldcv(&moves::at<ulonglong2>(entry)) : ulonglong2{};
  const ulonglong2 tail = live ? __ldcv(&moves::at<ulonglong2>(entry + 16)) : ulonglong2{};
  const wr_atomic op = {head.x, head.y, tail.x, uint32_t(tail.y), uint32_t(tail.y >> 32)};
  const unsigned same = __match_any_sync(kAll, op.addr / 8) & below;
  const unsigned ordered = __ballot_sync(kAll, op.ordered != 0);
  uint64_t old = 0;
  for (unsigned waiting = __ballot_sync(kAll, live); waiting != 0;) {
    const unsigned first = waiting & -waiting;
    if (first & ordered) __threadfence_system();
    const unsigned blockers = waiting & (same | (ordered & (below | me) & ~first));
    const bool runs = (waiting & me) != 0 && blockers == 0;
    if (runs) old = apply_kind(op.kind, op.addr, op.value, op.comparand);
    __syncwarp();  // orders this round's accesses before those that other lanes make in the next
    waiting ^= __ballot_sync(kAll, runs);
  }
  if (live) moves::at<volatile wr_atomic>(entry).value = old;
}

// Does a list of moves, and replies. It returns whether the work was done.
WR_DEVICE bool do_moves(const wr_work& work) {
  const bool goes = begin(work);
  if (goes) moves::move_share(work, blockIdx.x, gridDim.x, threadIdx.x);
  if (!is_last(work)) return goes;
  WR_ROLLED
  for (unsigned i = work.unordered; goes && i < work.count; i++) {
    moves::store_word(work.moves[i]);
    fence(work);
  }
  reply(work, goes);
  return goes;
}

// Likewise for a list of atomics, in one warp.
WR_DEVICE bool do_atomics(const wr_work& work) {
  const bool goes = begin(work);
  WR_ROLLED
  for (unsigned first = 0; goes && first < work.count; first += 32) {
    const unsigned index = first + threadIdx.x;
    apply_group(work.list + sizeof(wr_atomic) * index, index < work.count);
  }
  if (is_last(work)) reply(work, goes);
  return goes;
}

// Replaces the block's work with that of the next ticket, or declines that ticket and returns
// false.
WR_DEVICE bool receive(wr_work& work) {
  constexpr unsigned kPolls = 10;  // each crosses the bus, in about a microsecond
  const uint64_t mailbox = work.mailbox, wanted = work.ticket + WR_TICKET_STEP;
  uint64_t found = 0;
  if (threadIdx.x == 0) {
    WR_ROLLED
    for (unsigned poll = 0; poll < kPolls && found < wanted; poll++) {
      // Acquires what the host wrote before the ticket, and empties this SM's cache of the sources.
      asm volatile("ld.acquire.sys.u64 %0, [%1];"
                   : "=l"(found)
                   : "l"(mailbox + offsetof(wr_work, ticket))
                   : "memory");
    }
    if (found != wanted) moves::at<volatile uint64_t>(work.reply) = wanted + WR_OFFER_DECLINED;
  }
  if (!__syncthreads_or(found == wanted)) return false;
  share(work, &moves::at<volatile uint64_t>(mailbox));
  return true;
}

// One entry of a burst; see wr_entry.
struct Entry {
  WR_DEVICE uint64_t offset() const { return bits.x & ((1ull << WR_ENTRY_OP_SHIFT) - 1); }
  WR_DEVICE unsigned op() const { return bits.x >> WR_ENTRY_OP_SHIFT & 127; }
  WR_DEVICE bool fetches() const { return bits.x >> WR_ENTRY_FETCHES_BIT & 1; }
  WR_DEVICE unsigned number() const { return bits.x >> WR_ENTRY_NUMBER_SHIFT; }
  WR_DEVICE uint64_t value() const { return bits.y; }

  ulonglong2 bits;
};

WR_DEVICE wr_burst& burst_of(const wr_work& work) { return moves::at<wr_burst>(work.list); }

WR_DEVICE Entry load_entry(const wr_entry& entry) {
  return {reinterpret_cast<const ulonglong2&>(entry)};
}

// A thread's share of a burst's words. It loads four at a time, whatever their stages, since each
// load crosses the bus.
class Words {
 public:
  WR_DEVICE explicit Words(const wr_work& work) : work_(work), next_(threadIdx.x) { load(); }

  WR_DEVICE void apply_until(unsigned end) {
    WR_ROLLED
    while (next_ < end) {
      apply(held_[0]);
      for (unsigned i = 1; i < kHeld; i++) held_[i - 1] = held_[i];
      next_ += WR_BURST_THREADS;
      if (next_ / WR_BURST_THREADS % kHeld == 0) load();
    }
  }

 private:
  static constexpr unsigned kHeld = 4;

  WR_DEVICE void load() {
    for (unsigned i = 0, index = next_; i < kHeld; i++, index += WR_BURST_THREADS) {
      if (index < work_.end.words) held_[i] = load_entry(burst_of(work_).words[index]);
    }
  }

  WR_DEVICE void apply(Entry entry) const {
    constexpr unsigned kCompareSwap = 2;
    const uint64_t address = work_.base + entry.offset();
    if (entry.op() == WR_ENTRY_STORE) return moves::store(address, entry.number(), entry.value());
    uint64_t& result = burst_of(work_).results[entry.number()];
    const uint64_t comparand = entry.op() % 8 == kCompareSwap ? result : 0;
    const uint64_t old = apply_kind(entry.op(), address, entry.value(), comparand);
    if (entry.fetches()) result = old;
  }

  const wr_work& work_;
  unsigned next_;
  Entry held_[kHeld] = {};
};

// A warp's share of a burst's copies. Each lane holds one of its next 32.
class Copies {
 public:
  WR_DEVICE explicit Copies(const wr_work& work) : work_(work), next_(threadIdx.x / 32) { load(); }

  WR_DEVICE void copy_until(unsigned end) {
    WR_ROLLED
    while (next_ < end) {
      const unsigned holder = next_ / kWarps % 32;
      copy({{__shfl_sync(~0u, held_.bits.x, holder), __shfl_sync(~0u, held_.bits.y, holder)}});
      next_ += kWarps;
      if (holder == 31) load();
    }
  }

 private:
  static constexpr unsigned kWarps = WR_BURST_THREADS / 32, kEach = WR_MAX_COPY_WORDS / 32;

  WR_DEVICE void load() {
    const unsigned index = next_ + threadIdx.x % 32 * kWarps;
    if (index < work_.end.copies) held_ = load_entry(burst_of(work_).copies[index]);
  }

  WR_DEVICE void copy(Entry entry) const {
    const uint64_t in_heap = work_.base + entry.offset();
    const bool in = entry.op() == WR_ENTRY_COPY_IN;
    const uint64_t* from = &moves::at<uint64_t>(in ? entry.value() : in_heap);
    uint64_t* to = &moves::at<uint64_t>(in ? in_heap : entry.value());
    uint64_t words[kEach];  // so that the loads overlap
    for (unsigned i = 0, at = threadIdx.x % 32; i < kEach; i++, at += 32) {
      if (at < entry.number()) words[i] = __ldcg(from + at);
    }
    for (unsigned i = 0, at = threadIdx.x % 32; i < kEach; i++, at += 32) {
      if (at < entry.number()) __stcg(to + at, words[i]);
    }
  }

  const wr_work& work_;
  unsigned next_;
  Entry held_ = {};
};

WR_DEVICE void do_stages(const wr_work& work) {
  Words words(work);
  Copies copies(work);
  wr_stage held = {};  // each lane has one of the next 32
  WR_ROLLED
  for (unsigned stage = 0; stage < work.count; stage++) {
    const unsigned ahead = stage + threadIdx.x % 32;
    if (stage % 32 == 0 && ahead < work.count) held = burst_of(work).stages[ahead];
    const wr_stage end = {__shfl_sync(~0u, held.words, stage % 32),
                          __shfl_sync(~0u, held.copies, stage % 32)};
    if (stage != 0) {
      __syncthreads();
      __threadfence();  // covers what the whole block has written
    }
    copies.copy_until(end.copies);
    words.apply_until(end.words);
  }
}

}  // namespace

// Does a list of moves, in any number of blocks.
extern "C" __global__ void __launch_bounds__(WR_MOVE_THREADS) warprail_moves(const wr_work work) {
  do_moves(work);
}

// Applies a list of atomics, in one warp, and writes each old value back. Those on one word keep
// their order.
extern "C" __global__ void __launch_bounds__(32) warprail_atomics(const wr_work work) {
  do_atomics(work);
}

// Is one of those two, in one block, and then does more work of that kind from the mailbox.
extern "C" __global__ void __launch_bounds__(WR_MOVE_THREADS) warprail_linger(const wr_work first) {
  __shared__ wr_work work;
  share(work, reinterpret_cast<const uint64_t*>(&first));
  for (bool more = true; more;) {
    const bool done = work.unordered != 0 ? do_moves(work) : do_atomics(work);
    more = done && work.mailbox != 0 && receive(work);
  }
}

// Does the stages of a burst. Its one small block fits beside most kernels.
extern "C" __global__ void __launch_bounds__(WR_BURST_THREADS, 3)
    warprail_burst(const wr_work work) {
  const bool goes = begin(work);
  if (goes) do_stages(work);
  if (is_last(work)) reply(work, goes);
}
