// Teams and collectives for CUDA kernels, on top of <warprail/shmem.cuh>.
//
// Every member of the team makes the same calls in the same order, one at a time. If members
// disagree, or one has bad arguments, all get WARPRAIL_MISMATCH and no destination changes.
#ifndef WARPRAIL_COLLECTIVES_CUH
#define WARPRAIL_COLLECTIVES_CUH

#include <warprail/detail/distribute.cuh>
#include <warprail/detail/reduce.cuh>
#include <warprail/shmem.cuh>
#include <warprail/shmem/team.cuh>

// Each of these is shmem[_TYPE]_NAME[_warp|_block](ctx, team, dest, source, ...), and the first
// five are also shmem_NAMEmem[_warp|_block]. OP is sum, prod, min, max, and, or or xor.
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
// dest and source lie in the heaps, and name the same places on every member, but for a block that
// is given in place. A reducescatter in place may change the rest of its source.
// Scope: on each member, one thread, or every thread of one warp or block with equal arguments;
//   these are barriers, and all get the same status.
// Order: reads what the callers have written or seen. It does not complete earlier puts.
// Completion: on return this member's dest is filled, and its source may change.

#define WARPRAIL_COLLECTIVE(PREFIX, NAME, T, ...)                                   \
  PREFIX WARPRAIL_INLINE warprail::Status NAME(const warprail::Context& ctx,        \
                                               const warprail::Team& team, T* dest, \
                                               const T* source, __VA_ARGS__)

#define WARPRAIL_BLOCKWISE(PREFIX, NAME, T, CALL, SCOPE)                            \
  WARPRAIL_COLLECTIVE(PREFIX, NAME, T, warprail_u64 count) {                        \
    using namespace warprail::detail;                                               \
    return CALL<SCOPE>(ctx, team, dest, source, bytes_of(count, Element<T>::kSize), \
                       kTypeClaim<T>);                                              \
  }

#define WARPRAIL_MOVES_IN(SUFFIX, SCOPE, PREFIX, NAME, T, MEM)                                  \
  WARPRAIL_COLLECTIVE(PREFIX, NAME##_broadcast##MEM##SUFFIX, T, warprail_u64 count, int root) { \
    using namespace warprail::detail;                                                           \
    return broadcast<SCOPE>(ctx, team, dest, source, bytes_of(count, Element<T>::kSize), root,  \
                            kTypeClaim<T>);                                                     \
  }                                                                                             \
  WARPRAIL_COLLECTIVE(PREFIX, NAME##_alltoallv##MEM##SUFFIX, T, const size_t* dest_counts,      \
                      const size_t* source_counts) {                                            \
    using namespace warprail::detail;                                                           \
    return alltoallv<SCOPE>(ctx, team, dest, source, dest_counts, source_counts,                \
                            Element<T>::kSize, kTypeClaim<T>);                                  \
  }                                                                                             \
  WARPRAIL_BLOCKWISE(PREFIX, NAME##_fcollect##MEM##SUFFIX, T, fcollect, SCOPE)                  \
  WARPRAIL_BLOCKWISE(PREFIX, NAME##_collect##MEM##SUFFIX, T, collect, SCOPE)                    \
  WARPRAIL_BLOCKWISE(PREFIX, NAME##_alltoall##MEM##SUFFIX, T, alltoall, SCOPE)

#define WARPRAIL_REDUCTIONS_IN(SUFFIX, SCOPE, PREFIX, NAME, T, OP)                                 \
  WARPRAIL_COLLECTIVE(PREFIX, NAME##_reduce##SUFFIX, T, warprail_u64 count) {                      \
    return warprail::detail::reduce<warprail::detail::SCOPE, T, OP, WARPRAIL_CALL_REDUCE>(         \
        ctx, team, dest, source, count);                                                           \
  }                                                                                                \
  WARPRAIL_COLLECTIVE(PREFIX, NAME##_reduce_root##SUFFIX, T, warprail_u64 count, int root) {       \
    return warprail::detail::reduce<warprail::detail::SCOPE, T, OP, WARPRAIL_CALL_REDUCE_ROOT>(    \
        ctx, team, dest, source, count, root);                                                     \
  }                                                                                                \
  WARPRAIL_COLLECTIVE(PREFIX, NAME##_reducescatter##SUFFIX, T, warprail_u64 count) {               \
    return warprail::detail::reduce<warprail::detail::SCOPE, T, OP, WARPRAIL_CALL_REDUCE_SCATTER>( \
        ctx, team, dest, source, count);                                                           \
  }

#ifdef __CUDACC__
#define WARPRAIL_SCOPES(FORMS, ...) \
  FORMS(, Thread, __VA_ARGS__) FORMS(_warp, Warp, __VA_ARGS__) FORMS(_block, Block, __VA_ARGS__)
#else
#define WARPRAIL_SCOPES(FORMS, ...) FORMS(, Thread, __VA_ARGS__)
#endif

#define WARPRAIL_ON_NUMBERS(PREFIX, NAME, T)                                            \
  WARPRAIL_SCOPES(WARPRAIL_MOVES_IN, PREFIX, NAME, T, )                                 \
  WARPRAIL_SCOPES(WARPRAIL_REDUCTIONS_IN, PREFIX, NAME##_sum, T, WARPRAIL_REDUCE_SUM)   \
  WARPRAIL_SCOPES(WARPRAIL_REDUCTIONS_IN, PREFIX, NAME##_prod, T, WARPRAIL_REDUCE_PROD) \
  WARPRAIL_SCOPES(WARPRAIL_REDUCTIONS_IN, PREFIX, NAME##_min, T, WARPRAIL_REDUCE_MIN)   \
  WARPRAIL_SCOPES(WARPRAIL_REDUCTIONS_IN, PREFIX, NAME##_max, T, WARPRAIL_REDUCE_MAX)

#define WARPRAIL_ON_INTEGERS(PREFIX, NAME, T)                                         \
  WARPRAIL_ON_NUMBERS(PREFIX, NAME, T)                                                \
  WARPRAIL_SCOPES(WARPRAIL_REDUCTIONS_IN, PREFIX, NAME##_and, T, WARPRAIL_REDUCE_AND) \
  WARPRAIL_SCOPES(WARPRAIL_REDUCTIONS_IN, PREFIX, NAME##_or, T, WARPRAIL_REDUCE_OR)   \
  WARPRAIL_SCOPES(WARPRAIL_REDUCTIONS_IN, PREFIX, NAME##_xor, T, WARPRAIL_REDUCE_XOR)

WARPRAIL_SCOPES(WARPRAIL_MOVES_IN, WARPRAIL_LAZY, shmem, void, mem)
WARPRAIL_GENERIC(WARPRAIL_ON_INTEGERS)
WARPRAIL_BYTE_TYPES(WARPRAIL_ON_INTEGERS)
WARPRAIL_SHORT_TYPES(WARPRAIL_ON_INTEGERS)
WARPRAIL_WORD_TYPES(WARPRAIL_ON_INTEGERS)
WARPRAIL_FLOAT_TYPES(WARPRAIL_ON_NUMBERS)
WARPRAIL_ON_NUMBERS(WARPRAIL_LAZY, shmem_half, warprail::Float16)
WARPRAIL_ON_NUMBERS(WARPRAIL_LAZY, shmem_half, __half)
WARPRAIL_ON_NUMBERS(WARPRAIL_LAZY, shmem_bfloat16, warprail::BFloat16)
WARPRAIL_ON_NUMBERS(WARPRAIL_LAZY, shmem_bfloat16, __nv_bfloat16)

#undef WARPRAIL_ON_INTEGERS
#undef WARPRAIL_ON_NUMBERS
#undef WARPRAIL_SCOPES
#undef WARPRAIL_REDUCTIONS_IN
#undef WARPRAIL_MOVES_IN
#undef WARPRAIL_BLOCKWISE
#undef WARPRAIL_COLLECTIVE

#endif
