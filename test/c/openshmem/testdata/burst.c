// Long runs of the calls that do not wait, which overflow the host queue.
#include "check.h"

enum { CALLS = 40000, BYTES = 1 << 16, LONGEST = 300 };

static unsigned char byte_of(size_t at, int pe) { return (unsigned char)(at * 7 + at / 251 + pe); }

int main(void) {
  shmem_init();
  const int me = shmem_my_pe(), other = 1 - me;
  unsigned char *bytes = shmem_calloc(BYTES, 1), *mine = malloc(BYTES), *got = calloc(BYTES, 1);
  uint64_t *words = shmem_calloc(4, sizeof *words), *pieces = words + 1, *last = words + 2;
  int *narrow = shmem_calloc(2, sizeof *narrow);
  for (size_t at = 0; at < BYTES; at++) mine[at] = byte_of(at, me);

  // Puts of every length and alignment, each with a signal that counts its bytes.
  for (size_t at = 0, n = 0; at < BYTES; at += n) {
    n = (n + 1) % LONGEST < BYTES - at ? (n + 1) % LONGEST : BYTES - at;
    shmem_putmem_signal(bytes + at, mine + at, n, pieces, n, SHMEM_SIGNAL_ADD, other);
  }
  for (uint64_t at = 0; at < BYTES;) {
    const uint64_t end = shmem_signal_wait_until(pieces, SHMEM_CMP_GT, at);
    for (; at < end; at++) CHECK(bytes[at] == byte_of(at, other));
  }

  // Signals to one word keep their order, though only some are queued. So do atomics.
  shmem_barrier_all();
  for (uint64_t i = 1; i <= CALLS; i++) {
    shmem_putmem_signal(bytes, mine, i % 1000 == 0 ? LONGEST : 8, last, i, SHMEM_SIGNAL_SET, other);
    shmem_uint64_atomic_add(words, i, other);
    shmem_int_atomic_add(narrow, -1, other);
  }
  CHECK(shmem_int_atomic_fetch(narrow, other) == -CALLS);
  shmem_barrier_all();
  CHECK(*last == CALLS && *words == (uint64_t)CALLS * (CALLS + 1) / 2 && narrow[1] == 0);

  // Gets into ordinary memory.
  memcpy(bytes, mine, BYTES);
  shmem_barrier_all();
  for (size_t at = 0, n = 0; at < BYTES; at += n) {
    n = n % 5 + 1 < BYTES - at ? n % 5 + 1 : BYTES - at;
    shmem_getmem_nbi(got + at, bytes + at, n, other);
  }
  shmem_quiet();
  for (size_t at = 0; at < BYTES; at++) CHECK(got[at] == byte_of(at, other));

  shmem_finalize();
  puts("passed");
  return 0;
}
