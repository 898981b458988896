// The data of a trial: what each rank's source holds, and what its target must come to hold.
// It compiles under g++, nvcc and NVRTC. gorank/operands.go is the same in Go.
#ifndef WARPRAIL_SWEEP_OPERANDS_H_
#define WARPRAIL_SWEEP_OPERANDS_H_

#ifdef __CUDACC__
#define HOST_DEVICE __host__ __device__
#else
#define HOST_DEVICE
#endif

// In the order of operations in sweep/operations.go, which describes them.
enum Test : unsigned {
  kBarrier,
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kBroadcast,
  kRoundTrip,
  kP,
  // From the host.
  kSend,
  kPut,
  kGet,
  kStridedPut,
  kStridedGet,
  // From warps.
  kWarpPut,
  kWarpPutSignal,
  kWarpGet,
  kWarpRoundTrip,
  kAfterIdle,
  // On words.
  kAdjacentP,
  kScatteredP,
  kAdd,
  kOwnAdd,
  kFetchAdd,
  kCompareSwap,
  kG,
  kQuiet,
  kLock,
};

// In a one-way test, the origin calls and the target does not. Locks lie on PE 0, which therefore
// is the target.
constexpr unsigned kOrigin = 1, kTarget = 0;

constexpr unsigned kStride = 2;       // of the strided tests, at both ends
constexpr unsigned kWords = 1 << 21;  // that the tests on words spread over

using Word = unsigned long;

// A target starts as kPoison, and the kGuard elements after it must stay so.
constexpr float kPoison = -1;
constexpr unsigned kGuard = 64;

// A run of elements that are each the sum of what some ranks give. Rank r gives base + slope *
// (r + 1), where both are small whole numbers that depend on the index. So no sum is rounded.
struct Segment {
  unsigned seed;
  unsigned ranks, weight;  // how many ranks, and the sum of their r + 1
  unsigned first;          // the index in those ranks' sources

  HOST_DEVICE float operator[](unsigned i) const {
    unsigned x = (seed * 0x9e3779b1u + first + i) * 0x85ebca6bu;
    x ^= x >> 15;
    return static_cast<float>(static_cast<int>(ranks * (x & 1023) + weight * ((x >> 10 & 31) + 1)));
  }
};

struct Recipe {
  Test test;
  unsigned seed, rank, ranks;
  unsigned elements;  // of the whole buffer
  unsigned in_place;  // 1 if a broadcast's root sends from its target
  Word calls;         // that the origin makes on words

  HOST_DEVICE bool on_words() const { return test >= kAdjacentP; }
  HOST_DEVICE bool strided() const { return test == kStridedPut || test == kStridedGet; }

  // The rank whose words the origin's calls name.
  HOST_DEVICE unsigned owner() const { return test == kOwnAdd ? kOrigin : kTarget; }

  // The word that the i-th call names. Any kWords calls in a row name each word once.
  HOST_DEVICE unsigned word_of(Word i) const {
    if (test == kAdjacentP) return i % kWords;
    unsigned x = (unsigned(i) + seed) * 0x9e3779b1u % kWords;
    x ^= x >> 10;
    return x * 0x85ebca6bu % kWords;
  }

  // What a rank's word holds at first, and what each call that changes the word adds to it.
  HOST_DEVICE Word step(unsigned r, unsigned word) const {
    return (Word(2 * seed + r) << 32 | word) * 0x9e3779b97f4a7c15ul | 1;
  }

  HOST_DEVICE Segment given_by(unsigned r, unsigned first) const { return {seed, 1, r + 1, first}; }
  HOST_DEVICE Segment source() const { return given_by(rank, 0); }

  // The target is segments() segments of length() elements, end to end.
  HOST_DEVICE unsigned segments() const {
    switch (test) {
      case kAllGather:
      case kAllToAll:
        return ranks;
      case kRoundTrip:
        return rank < 2;
      case kPut:
      case kStridedPut:
      case kWarpPut:
      case kWarpPutSignal:
        return rank == kTarget;
      case kGet:
      case kStridedGet:
      case kWarpGet:
        return rank == kOrigin;
      default:
        return 1;
    }
  }

  HOST_DEVICE unsigned length() const {
    const bool divided = test == kAllGather || test == kAllToAll || test == kReduceScatter;
    return divided ? elements / ranks : elements;
  }

  HOST_DEVICE Segment segment(unsigned k) const {
    const unsigned all = ranks * (ranks + 1) / 2;
    switch (test) {
      case kAllReduce:
        return {seed, ranks, all, 0};
      case kReduceScatter:
        return {seed, ranks, all, rank * length()};
      case kAllGather:
        return given_by(k, 0);
      case kAllToAll:
        return given_by(k, rank * length());
      case kBarrier:
      case kBroadcast:
        return given_by(0, 0);
      case kP:
        return given_by((rank + ranks - 1) % ranks, 0);
      default:
        return given_by(1 - rank, 0);
    }
  }
};

// Fills a source and poisons a target. The caller takes every stride-th element from `first` on.
HOST_DEVICE inline void load(const Recipe r, float* target, float* source, unsigned first,
                             unsigned stride) {
  const Segment mine = r.source();
  const unsigned end = r.segments() * r.length();
  const bool sends_target = r.test == kBroadcast && r.in_place && r.rank == 0;
  for (unsigned i = first; i < kGuard; i += stride) target[end + i] = kPoison;
  if (r.on_words()) {
    Word* const words = reinterpret_cast<Word*>(target);
    for (unsigned i = first; i < kWords; i += stride) words[i] = r.step(r.rank, i);
    return;
  }
  for (unsigned i = first; i < r.elements; i += stride) source[i] = mine[i];
  for (unsigned i = first; i < end; i += stride) target[i] = sends_target ? mine[i] : kPoison;
}

// A caller that has fetched or seen a wrong value says so by changing its own guard.
HOST_DEVICE inline void spoil(const Recipe& r, float* target) {
  target[r.segments() * r.length()] = 0;
}

HOST_DEVICE inline unsigned count_wrong_words(const Recipe r, const Word* words, unsigned first,
                                              unsigned stride) {
  const Word changes = r.rank == r.owner() && r.test != kG ? r.calls : 0;
  unsigned wrong = 0;
  for (unsigned i = first; i < kWords; i += stride) {
    const Word times = changes / kWords + (i < changes % kWords);
    const unsigned word = r.word_of(i);
    wrong += words[word] != (1 + times) * r.step(r.rank, word);
  }
  return wrong;
}

// Counts the wrong elements of a target and its guard, among those that load would take.
HOST_DEVICE inline unsigned count_wrong(const Recipe r, const float* target, unsigned first,
                                        unsigned stride) {
  const unsigned length = r.length();
  unsigned wrong = 0;
  for (unsigned i = first; i < kGuard; i += stride) {
    wrong += target[r.segments() * length + i] != kPoison;
  }
  if (r.on_words()) {
    return wrong + count_wrong_words(r, reinterpret_cast<const Word*>(target), first, stride);
  }
  for (unsigned k = 0; k < r.segments(); ++k, target += length) {
    const Segment wanted = r.segment(k);
    for (unsigned i = first; i < length; i += stride) {
      const bool skipped = r.strided() && i % kStride != 0;
      wrong += target[i] != (skipped ? kPoison : wanted[i]);
    }
  }
  return wrong;
}

#ifdef __CUDACC__
extern "C" __global__ void load_operands(Recipe r, float* target, float* source) {
  load(r, target, source, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

extern "C" __global__ void check_target(Recipe r, const float* target, unsigned* wrong) {
  const unsigned mine =
      count_wrong(r, target, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
  if (mine != 0) atomicAdd(wrong, mine);
}
#endif

#endif
