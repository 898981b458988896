// A process of a job of two that meets through its own all-gather, over its standard input, which
// is a socket to the other. The argument is its rank.
#include <sys/socket.h>

#include "check.h"

static int all_gather(const void* mine, void* all, size_t bytes, void* arg) {
  const int rank = *(int*)arg;
  memcpy((char*)all + rank * bytes, mine, bytes);
  return send(0, mine, bytes, 0) != (ssize_t)bytes ||
         recv(0, (char*)all + (1 - rank) * bytes, bytes, MSG_WAITALL) != (ssize_t)bytes;
}

int main(int argc, char** argv) {
  static int box;
  int rank = atoi(argv[argc - 1]);
  CHECK(shmemx_init_all_gather(rank, 2, all_gather, &rank) == 0);
  CHECK(shmem_my_pe() == rank && shmem_n_pes() == 2);
  shmem_int_p(&box, 1 + rank, 1 - rank);
  shmem_int_wait_until(&box, SHMEM_CMP_EQ, 2 - rank);
  shmem_finalize();
  return 0;
}
