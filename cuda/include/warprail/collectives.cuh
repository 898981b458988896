// Teams and collectives for CUDA kernels, on top of <warprail/shmem.cuh>.
//
// Every member of the team makes the same calls in the same order, one at a time. The team's calls
// from the host and on streams are part of that order. If members disagree, or one has bad
// arguments, all get WARPRAIL_MISMATCH and no destination changes.
#ifndef WARPRAIL_COLLECTIVES_CUH
#define WARPRAIL_COLLECTIVES_CUH

#include <warprail/shmem.cuh>
#include <warprail/shmem/barriers.cuh>
#include <warprail/shmem/team.cuh>
#include <warprail/shmem/typed_collectives.cuh>

// shmem/typed_collectives.cuh defines the calls below.
//
// Each of these is shmem[_TYPE]_NAME[_warp|_block](ctx, team, dest, source, ...), and the first
// five are also shmem_NAMEmem[_warp|_block]. OP is sum, avg, prod, min, max, and, or or xor.
//
//   NAME               the rest          dest gets                              in place
//   broadcast          count, root       the root's source                      source == dest
//   fcollect           count             every source, by rank                  source is its block
//   collect            count             the same, and counts may differ        source is its block
//   alltoall           count             this member's block of every source    source == dest
//   alltoallv          dest_counts,      the same, with a count for each        source == dest, and
//                      source_counts     member's block                         equal counts
//   OP_reduce          count             the reduction of all sources           source == dest
//   OP_reduce_root     count, root       the same, on the root alone            source == dest
//   OP_reducescatter   count             this member's block of that            source == dest, or
//                                                                               dest is its block
//
// dest and source lie in any global memory, and each member chooses its own. Long calls are fastest
// in the device heap. A reducescatter in place may change the rest of its source.
// Scope: on each member, one thread, or every thread of one warp or block with equal arguments;
//   these are barriers, and all get the same status.
// Order: reads what the callers have written or seen. It does not complete earlier puts.
// Completion: on return this member's dest is filled, and its source may change.

#endif
