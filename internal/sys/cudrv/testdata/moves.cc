// Plays every thread of random lists of moves, at every alignment, and compares with memcpy. The
// sanitizer traps on an access that a GPU would refuse as misaligned.
#include <cstdio>
#include <cstring>
#include <random>

#include "../kernels/move.h"

constexpr size_t kSlot = 4 * WR_MOVE_TILE, kMoves = 4;
alignas(16) unsigned char source[kSlot], got[kMoves * kSlot], want[kMoves * kSlot];

int main() {
  std::mt19937_64 random(1);
  for (auto& byte : source) byte = random();
  for (int round = 0; round < 3000; round++) {
    memset(got, 0xee, sizeof got), memset(want, 0xee, sizeof want);
    wr_work work = {};
    work.unordered = 1 + random() % kMoves;
    for (unsigned i = 0; i < work.unordered; i++) {
      const uint64_t kind = random() % 4, unit = 1 << random() % 5,
                     most = random() % 2 ? 40 : 3 * WR_MOVE_TILE;
      uint64_t to = i * kSlot + random() % 32 * unit, from = random() % 32 * unit;
      uint64_t n = 1 + random() % most;
      if (kind == WR_MOVE_WORD) n = 4 << n % 2, to &= ~(n - 1);
      uint64_t operand = kind == WR_MOVE_ZERO ? 0 : reinterpret_cast<uint64_t>(source + from);
      if (kind == WR_MOVE_WORD) memcpy(&operand, source + from, 8);
      work.moves[i] = {reinterpret_cast<uint64_t>(got + to), operand,
                       n | kind << WR_MOVE_KIND_SHIFT};
      kind == WR_MOVE_ZERO ? memset(want + to, 0, n) : memcpy(want + to, source + from, n);
    }
    const unsigned blocks = 1 + random() % 5;
    for (unsigned thread = 0; thread < blocks * WR_MOVE_THREADS; thread++) {
      moves::move_share(work, thread / WR_MOVE_THREADS, blocks, thread % WR_MOVE_THREADS);
    }
    if (memcmp(got, want, sizeof got) != 0) return printf("round %d left wrong bytes\n", round), 1;
  }
}
