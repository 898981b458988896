// A put into a heap's free space does not show in a later allocation. With an argument, the heap is
// NVSHMEM's.
#include <nvshmem.h>

#include "check.h"

enum { BYTES = 3 << 19 };  // so that the globals and every put lie in the heap's first segment
static char ones[BYTES], seen[BYTES];

static void check_heap(void* (*zeroed)(size_t, size_t), void* (*aligned)(size_t, size_t)) {
  const int me = shmem_my_pe();
  char* first = zeroed(1, 1);
  for (int round = 0; round < 4; round++) {  // into space that was never used, and that was freed
    char* space = first + 256 + (size_t)(round / 2) * BYTES;
    shmem_putmem_nbi(space, ones, BYTES, 1 - me);  // only the allocation completes these
    shmem_char_p(space + BYTES / 2, 1, 1 - me);
    const size_t bytes = (size_t)(round / 2 + 1) * BYTES;
    char* block = round % 2 == 0 ? zeroed(bytes, 1) : aligned(4096, bytes);
    CHECK(block != NULL && block < space + BYTES && space < block + bytes);
    shmem_barrier_all();
    shmem_getmem(seen, block + bytes - BYTES, BYTES, me);
    for (size_t i = 0; i < BYTES; i++) CHECK(seen[i] == 0);
    shmem_free(block);
  }
}

int main(int argc, char** argv) {
  (void)argv;
  memset(ones, 1, sizeof ones);
  if (argc == 1) {
    shmem_init();
    check_heap(shmem_calloc, shmem_align);
  } else {
    nvshmem_init();
    check_heap(nvshmem_calloc, nvshmem_align);
  }
  shmem_finalize();
  puts("passed");
  return 0;
}
