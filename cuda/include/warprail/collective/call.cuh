// The operands of a call, as blocks for each member, and the accesses to them.
#ifndef WARPRAIL_COLLECTIVE_CALL_CUH
#define WARPRAIL_COLLECTIVE_CALL_CUH

#include <warprail/collective/team.cuh>

namespace warprail {
namespace detail {

using Call = warprail_call;
using Blocks = warprail_blocks;

WARPRAIL_INLINE u64 whole_vectors(u64 bytes) { return (bytes + 15) & ~15ull; }

/// Bytes of memory, as kernels see it.
struct Range {
  u64 at, bytes;

  WARPRAIL_INLINE bool overlaps(Range other) const {
    return bytes != 0 && other.bytes != 0 && at < other.at + other.bytes && other.at < at + bytes;
  }

  /// What the range has of `most` bytes from that offset on.
  WARPRAIL_INLINE Range chunk(u64 offset, u64 most) const {
    return {at + offset, offset < bytes ? least(most, bytes - offset) : 0};
  }
};

/// The length of each of n pieces of that many bytes. The last ones get less, or nothing.
WARPRAIL_INLINE u64 piece_length(u64 bytes, unsigned n) {
  return ((bytes + n - 1) / n + 127) & ~127ull;
}

WARPRAIL_INLINE Range block_of(const TeamView& view, const Blocks& blocks, unsigned member) {
  if (blocks.list != 0) {
    const u64* offsets = view.list(blocks.list) + member;
    const u64 start = load_settled(offsets);
    return {blocks.base + start, load_settled(offsets + 1) - start};
  }
  const bool has = blocks.only < 0 || static_cast<unsigned>(blocks.only) == member;
  return {blocks.base + member * blocks.stride, has ? blocks.bytes : 0};
}

/// Whether every member gets its own block of a reduction, and not the whole.
WARPRAIL_INLINE bool scatters(u64 signature) {
  return call_of(signature) == WARPRAIL_CALL_REDUCE_SCATTER ||
         call_of(signature) == WARPRAIL_CALL_REDUCE_SCATTER_V;
}

template <class = void>
WARPRAIL_CALLED Bits load_bytes(u64 at, unsigned n) {
  Bits got{};
  WARPRAIL_UNROLLED
  for (unsigned i = 0; i < 16; ++i) {
    if (i < n) (i < 8 ? got.low : got.high) |= read<kCallerSide, 1>(at + i).low << i % 8 * 8;
  }
  return got;
}

template <class = void>
WARPRAIL_CALLED void store_bytes(u64 at, Bits bits, unsigned n) {
  WARPRAIL_UNROLLED
  for (unsigned i = 0; i < 16; ++i) {
    if (i < n) write<kCallerSide, 1>(at + i, {(i < 8 ? bits.low : bits.high) >> i % 8 * 8, 0});
  }
}

/// Reads 16 bytes at any alignment, or as many as are left. The rest of the result is zero.
WARPRAIL_INLINE Bits load_vector(u64 at, u64 left) {
  const unsigned n = static_cast<unsigned>(least(left, 16));
  if (WARPRAIL_MOSTLY((at | n) % 16 == 0)) return read<kCallerSide, 16>(at);
  if (WARPRAIL_RARELY((at | n) % 4 != 0)) return load_bytes(at, n);
  u64 words[4] = {};
  WARPRAIL_UNROLLED
  for (unsigned i = 0; i < 4; ++i) {
    if (4 * i < n) words[i] = read<kCallerSide, 4>(at + 4 * i).low;
  }
  return {words[0] | words[1] << 32, words[2] | words[3] << 32};
}

/// Writes 16 bytes at any alignment, or as many as are left.
WARPRAIL_INLINE void store_vector(u64 at, Bits bits, u64 left) {
  const unsigned n = static_cast<unsigned>(least(left, 16));
  if (WARPRAIL_MOSTLY((at | n) % 16 == 0)) return write<kCallerSide, 16>(at, bits);
  if (WARPRAIL_RARELY((at | n) % 4 != 0)) return store_bytes(at, bits, n);
  WARPRAIL_UNROLLED
  for (unsigned i = 0; i < 4; ++i) {
    const u64 word = (i < 2 ? bits.low : bits.high) >> i % 2 * 32;
    if (4 * i < n) write<kCallerSide, 4>(at + 4 * i, {word, 0});
  }
}

}  // namespace detail
}  // namespace warprail

#endif
