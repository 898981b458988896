// Starts in the way that the first argument names. It needs neither a GPU nor MPI.
#define CUDA_API_PER_THREAD_DEFAULT_STREAM
#include "common.h"

int main(int argc, char** argv) {
  nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
  nvshmemx_uniqueid_t blank = NVSHMEMX_UNIQUEID_INITIALIZER;
  const char* way = argv[1];
  CHECK(argc > 1 && nvshmemx_init_status() == NVSHMEM_STATUS_NOT_INITIALIZED);
  CHECK(warprail_nv_stream(NULL) == (void*)2);

  if (strcmp(way, "id") == 0) start_by_id(argv[2]);
  if (strcmp(way, "plain") == 0) CHECK(nvshmemx_hostlib_init_attr(0, NULL) == 0);
  if (strcmp(way, "shmem") == 0) nvshmemx_init_attr(NVSHMEMX_INIT_WITH_SHMEM, &attr);
  if (strcmp(way, "flags") == 0) nvshmemx_init_attr(64, &attr);
  if (strcmp(way, "null") == 0) nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, NULL);
  if (strcmp(way, "blank") == 0) nvshmemx_set_attr_uniqueid_args(1, 2, &blank, &attr);
  if (strcmp(way, "blank") == 0 || strcmp(way, "no-id") == 0) {
    nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr);
  }
  if (strcmp(way, "no-mpi") == 0) nvshmemx_set_attr_mpi_comm_args(&blank, &attr);
  if (strcmp(way, "no-mpi") == 0 || strcmp(way, "no-comm") == 0) {
    nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attr);
  }
  if (strcmp(way, "unjoined") == 0) nvshmemx_quiet_on_stream(NULL);

  CHECK(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
  printf("%d of %d\n", nvshmem_my_pe(), nvshmem_n_pes());
  nvshmemx_hostlib_finalize();
  return 0;
}
