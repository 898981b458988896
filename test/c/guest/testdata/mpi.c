// OpenSHMEM beside MPI, under MPI's launcher. With an argument, OpenSHMEM starts first and ends
// last.
#include <mpi.h>

#include "check.h"

static int box, sum;

int main(int count, char** args) {
  const int outer = count > 1;
  if (outer) shmem_init();
  MPI_Init(&count, &args);
  if (!outer) shmem_init();
  int rank, size;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  CHECK(rank == shmem_my_pe() && size == shmem_n_pes());
  shmem_int_p(&box, rank + 1, next_pe());
  shmem_barrier_all();
  MPI_Allreduce(&box, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  CHECK(sum == size * (size + 1) / 2);
  if (!outer) shmem_finalize();
  MPI_Finalize();
  if (outer) shmem_finalize();
  puts("done");
  return 0;
}
