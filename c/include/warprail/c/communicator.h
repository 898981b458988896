/* Joining the ranks of an MPI communicator, on the terms of core.h. */
#ifndef WARPRAIL_C_COMMUNICATOR_H
#define WARPRAIL_C_COMMUNICATOR_H

#include <warprail/c/core.h>

#ifdef __cplusplus
extern "C" {
#endif

/* warprail_join among the ranks of *comm, an MPI_Comm of the MPI library that the program has
   loaded: Open MPI, or one with MPICH's ABI. It calls MPI only on this thread, and only until it
   returns. */
int warprail_join_mpi(const char* call, int as, const void* comm);

#ifdef __cplusplus
}
#endif

#endif
