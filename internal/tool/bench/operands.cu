// Follows bulk.cu: a collective's data, as in operands.go.

// `recipe` in collective.go. Rank r's seed is seed + r * seed_stride.
struct Recipe {
  u64 seed, seed_stride, me, pes;
  u64 block;  // words for each PE in an all-to-all; 0 in an all-reduce
};

// The weight that `addends` gives the ranks below `end`.
__device__ __forceinline__ unsigned weight_below(unsigned end) {
  return end / 61 * (61 * 62 / 2) + end % 61 * (end % 61 + 1) / 2;
}

__device__ __forceinline__ u64 addends(u64 seed, unsigned first, unsigned end, u64 i) {
  const unsigned ranks = end - first, weight = weight_below(end) - weight_below(first);
  const auto sum = [&](unsigned x) -> u64 {
    return __float_as_uint(static_cast<float>(ranks * (x & 1023) + weight * ((x >> 10 & 31) + 1)));
  };
  const u64 x = word(seed, i);
  return sum(static_cast<unsigned>(x)) | sum(static_cast<unsigned>(x >> 32)) << 32;
}

// What word i of the targets should become.
__device__ __forceinline__ u64 wanted(const Recipe& r, u64 i) {
  if (r.block == 0) return addends(r.seed, 0, r.pes, i);
  const u64 from = i / r.block % r.pes;
  return word(r.seed + from * r.seed_stride, i - from * r.block + r.me * r.block);
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    load_operands(Outcome*, u64* dst, u64 words, Recipe r, u64* src, u64 skew) {
  for (u64 i = thread_index(); i < words; i += thread_count()) {
    src[i] = r.block == 0 ? addends(r.seed + skew, r.me, r.me + 1, i)
                          : word(r.seed + r.me * r.seed_stride + skew, i);
    dst[i] = ~wanted(r, i);
  }
}

extern "C" __global__ void __launch_bounds__(1024, 1)
    check_targets(Outcome* out, const u64* dst, u64 words, Recipe r) {
  u64 wrong = 0;
  for (u64 i = thread_index(); i < words; i += thread_count()) wrong += dst[i] != wanted(r, i);
  if (wrong != 0) atomicAdd(&out->wrong, wrong);
}
