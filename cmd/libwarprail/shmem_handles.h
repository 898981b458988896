// What the shmem_*.c files share: the meaning of <shmem.h>'s handles.
#ifndef WARPRAIL_SHMEM_HANDLES_H
#define WARPRAIL_SHMEM_HANDLES_H

#include <shmemx.h>
#include <stdbool.h>

#pragma GCC visibility push(hidden)

// Gives the core's number for a team, and WARPRAIL_NO_TEAM for SHMEM_TEAM_INVALID. For any other
// handle it fails the call and returns false.
bool openshmem_find_team(const char* call, shmem_team_t team, int* number);

// Gives the job's rank for a context's PE, or fails the call and returns -1.
int openshmem_job_rank(const char* call, shmem_ctx_t ctx, int pe);

// Each forgets handles: those of a team's contexts, and every one that the program has made.
void openshmem_drop_contexts(shmem_team_t team);
void openshmem_drop_handles(void);

// Fails the call if an argument that it must read or fill is NULL, or GPU memory.
bool openshmem_check_host(const char* call, const void* pointer, const char* name);

#pragma GCC visibility pop

#endif
