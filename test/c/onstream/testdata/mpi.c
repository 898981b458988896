// Makes two jobs of the even and the odd MPI ranks, each in reverse order, between calls of MPI.
#ifdef MPI_FIRST
#include <mpi.h>
#endif
#include "common.h"
#ifndef MPI_FIRST
#include <mpi.h>
#endif

static void use_mpi(void) {
  int one = 1, sum, size;
  CHECK(MPI_Comm_size(MPI_COMM_WORLD, &size) == MPI_SUCCESS);
  CHECK(MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS);
  CHECK(sum == size);
}

static void keep(int code, const char* message, void* last) {
  snprintf(last, 256, "%d %s", code, message);
}

static void refused(MPI_Comm comm, const char* why) {
  char last[256] = "";
  nvshmemx_init_attr_t attr;
  attr.mpi_comm = &comm;
  warprail_on_error(keep, last);
  CHECK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attr) == NVSHMEMX_ERROR_INVALID_VALUE);
  CHECK(strstr(last, why) != NULL);
  warprail_on_error(NULL, NULL);
}

int main(int argc, char** argv) {
  int world, rank, size;
  MPI_Comm half;
  refused(MPI_COMM_WORLD, "MPI_Init");
  CHECK(MPI_Init(&argc, &argv) == MPI_SUCCESS);
  refused(MPI_COMM_NULL, "MPI_COMM_NULL");
  MPI_Comm_rank(MPI_COMM_WORLD, &world);
  MPI_Comm_split(MPI_COMM_WORLD, world % 2, -world, &half);
  MPI_Comm_rank(half, &rank);
  MPI_Comm_size(half, &size);
  use_mpi();

  nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
  CHECK(nvshmemx_set_attr_mpi_comm_args(&half, &attr) == 0);
  CHECK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attr) == 0);
  CHECK(nvshmem_my_pe() == rank && nvshmem_n_pes() == size);
  use_mpi();
  nvshmem_finalize();

  // Host PEs can open, and so show that the job is the communicator.
  CHECK(warprail_join_mpi("join", WARPRAIL_AS_OPENSHMEM, &half) == 0);
  MPI_Comm_free(&half);
  int* box = warprail_alloc("alloc", WARPRAIL_HOST_MEMORY, 1, sizeof *box, 0);
  warprail_p("p", box, world, sizeof *box, (rank + 1) % size);
  use_mpi();
  CHECK(warprail_barrier("barrier", WARPRAIL_WORLD) == 0);
  CHECK(*box == (world + 2) % (2 * size));
  CHECK(warprail_finalize("finalize") == 0);

  use_mpi();
  CHECK(MPI_Finalize() == MPI_SUCCESS);
  refused(MPI_COMM_WORLD, "finalized");
  // MPICH unbuffers stdout. There puts makes two writes, and another rank's can come between them.
  fputs("done\n", stdout);
  return 0;
}
