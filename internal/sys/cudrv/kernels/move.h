// One thread's share of a list of moves. It is plain C++ too, so that it can be tested on a CPU.
#ifndef WARPRAIL_CUDRV_KERNELS_MOVE_H_
#define WARPRAIL_CUDRV_KERNELS_MOVE_H_

#include "../work.h"

#ifdef __CUDACC__
#define WR_DEVICE __device__ __forceinline__
#define WR_ROLLED _Pragma("unroll 1")
#else
#define WR_DEVICE inline
#define WR_ROLLED
#endif

namespace moves {

struct alignas(16) Vector {
  uint64_t low, high;
};

template <class T>
WR_DEVICE T& at(uint64_t address) {
  return *reinterpret_cast<T*>(address);
}

// Loads 1, 2, 4 or 8 bytes, in the widest pieces that their address allows.
WR_DEVICE uint64_t load(uint64_t from, unsigned size) {
  if (size == 8 && from % 8 == 0) return at<uint64_t>(from);
  if (size == 2 && from % 2 == 0) return at<uint16_t>(from);
  if (size >= 4 && from % 4 == 0) {
    return at<uint32_t>(from) | (size == 8 ? uint64_t{at<uint32_t>(from + 4)} << 32 : 0);
  }
  uint64_t bits = 0;
  for (unsigned i = 0; i < 8; i++) bits |= i < size ? uint64_t{at<uint8_t>(from + i)} << 8 * i : 0;
  return bits;
}

// The reverse of load.
WR_DEVICE void store(uint64_t to, unsigned size, uint64_t bits) {
  if (size == 8 && to % 8 == 0) {
    at<uint64_t>(to) = bits;
  } else if (size == 2 && to % 2 == 0) {
    at<uint16_t>(to) = static_cast<uint16_t>(bits);
  } else if (size >= 4 && to % 4 == 0) {
    at<uint32_t>(to) = static_cast<uint32_t>(bits);
    if (size == 8) at<uint32_t>(to + 4) = static_cast<uint32_t>(bits >> 32);
  } else {
    WR_ROLLED
    for (unsigned i = 0; i < size; i++) at<uint8_t>(to + i) = static_cast<uint8_t>(bits >> 8 * i);
  }
}

// A move, in the addresses of the end whose words must stay whole.
struct Span {
  WR_DEVICE explicit Span(const wr_move& move)
      : kind(static_cast<unsigned>(move.length >> WR_MOVE_KIND_SHIFT)),
        start(kind == WR_MOVE_GET ? move.from : move.to),
        end(start + (move.length << 2 >> 2)),
        to(move.to - start),
        from(kind == WR_MOVE_ZERO ? 0 : move.from - start) {}

  WR_DEVICE uint64_t first_tile() const { return start & ~uint64_t{15}; }
  WR_DEVICE uint64_t tiles() const {
    return (end - first_tile() + WR_MOVE_TILE - 1) / WR_MOVE_TILE;
  }

  // Moves the bytes from `first` up to `last`, in words that are aligned.
  WR_DEVICE void move_words(uint64_t first, uint64_t last) const {
    WR_ROLLED
    for (unsigned size; first < last; first += size) {
      for (size = 8; (first & (size - 1)) != 0 || size > last - first;) size /= 2;
      const uint64_t constant = kind == WR_MOVE_WORD ? from + start : 0;
      store(first + to, size, kind >= WR_MOVE_ZERO ? constant : load(first + from, size));
    }
  }

  // Moves a thread's part of the tile at that address: four vectors, whose loads overlap.
  WR_DEVICE void move_tile(uint64_t tile, unsigned thread) const {
    constexpr unsigned kStep = sizeof(Vector) * WR_MOVE_THREADS;
    static_assert(4 * kStep == WR_MOVE_TILE);
    const uint64_t first = tile + sizeof(Vector) * thread;
    const bool aligned = kind != WR_MOVE_WORD && (to | from) % sizeof(Vector) == 0;
    if (aligned && first >= start && first + 3 * kStep + sizeof(Vector) <= end) {
      Vector vectors[4] = {};
      if (kind != WR_MOVE_ZERO) {
        for (unsigned i = 0; i < 4; i++) vectors[i] = at<Vector>(first + from + i * kStep);
      }
      for (unsigned i = 0; i < 4; i++) at<Vector>(first + to + i * kStep) = vectors[i];
      return;
    }
    WR_ROLLED
    for (uint64_t next = first; next < end && next < tile + WR_MOVE_TILE; next += kStep) {
      const uint64_t last = next + sizeof(Vector);
      if (aligned && next >= start && last <= end) {
        at<Vector>(next + to) = kind == WR_MOVE_ZERO ? Vector{} : at<Vector>(next + from);
      } else {
        move_words(next > start ? next : start, last < end ? last : end);
      }
    }
  }

  unsigned kind;
  uint64_t start, end;
  uint64_t to, from;  // what leads from those addresses to the destination, and to the source
};

// Does a thread's share of the unordered moves. The blocks take their tiles in turn.
WR_DEVICE void move_share(const wr_work& work, unsigned block, unsigned blocks, unsigned thread) {
  uint64_t tile = block;
  WR_ROLLED
  for (unsigned i = 0; i < work.unordered; i++) {
    const Span span(work.moves[i]);
    WR_ROLLED
    for (; tile < span.tiles(); tile += blocks) {
      span.move_tile(span.first_tile() + tile * WR_MOVE_TILE, thread);
    }
    tile -= span.tiles();
  }
}

// Stores one of the words that follow them.
WR_DEVICE void store_word(const wr_move& word) {
  store(word.to, static_cast<unsigned>(word.length), word.from);
}

}  // namespace moves

#endif  // WARPRAIL_CUDRV_KERNELS_MOVE_H_
