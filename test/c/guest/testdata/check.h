#include <shmemx.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                              \
  do {                                                                \
    if (!(condition)) {                                               \
      fprintf(stderr, "line %d: not so: %s\n", __LINE__, #condition); \
      _exit(9);                                                       \
    }                                                                 \
  } while (0)

static inline int next_pe(void) { return (shmem_my_pe() + 1) % shmem_n_pes(); }
