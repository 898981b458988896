#include <nvshmemx.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                       \
  do {                                                                         \
    if (!(condition)) {                                                        \
      fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition); \
      _exit(3);                                                                \
    }                                                                          \
  } while (0)

// Joins the processes of warprail run in reverse order, by an id that goes through a file.
static inline void start_by_id(const char* path) {
  const int size = atoi(getenv("WARPRAIL_SIZE")), rank = size - 1 - atoi(getenv("WARPRAIL_RANK"));
  nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
  nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
  CHECK(nvshmemx_get_uniqueid(&id) == 0);  // only rank 0's is used
  for (int tries = 0, done = 0; !done; usleep(2000)) {
    FILE* file = fopen(path, rank == 0 ? "wb" : "rb");
    CHECK(tries++ < 30000);
    if (file == NULL) continue;
    done = (rank == 0 ? fwrite(&id, sizeof id, 1, file) : fread(&id, sizeof id, 1, file)) == 1;
    fclose(file);
  }
  CHECK(nvshmemx_set_attr_uniqueid_args(rank, size, &id, &attr) == 0);
  CHECK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr) == 0);
  CHECK(nvshmem_my_pe() == rank && nvshmem_n_pes() == size);
}
