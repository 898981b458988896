/* The typed calls of <shmem.h>. Include that.

   A family lists its calls for one element type T, each as
       F(N, result, suffix, (parameters), (arguments))
   and the call's name is shmem, N and the suffix: shmem_int_put. Those on PEs also have a form that
   takes a context first: shmem_ctx_int_put. */
#ifndef WARPRAIL_OPENSHMEM_TYPED_H
#define WARPRAIL_OPENSHMEM_TYPED_H

#include <warprail/detail/table.h>

/* clang-format off */

/* The rows of the table for which each family exists: distinct types, then further names. */
#define WARPRAIL_C_INTEGERS(X, arg) \
  WARPRAIL_BYTES(X, arg) WARPRAIL_SHORTS(X, arg) WARPRAIL_WORDS(X, arg)
#define WARPRAIL_C_REALS(X, arg) \
  WARPRAIL_C_INTEGERS(X, arg) WARPRAIL_FLOATS(X, arg) WARPRAIL_LONG_FLOATS(X, arg)
#define WARPRAIL_C_NUMBERS(X, arg) WARPRAIL_C_REALS(X, arg) WARPRAIL_COMPLEXES(X, arg)
#define WARPRAIL_C_ALIASES(X, arg) \
  WARPRAIL_BYTE_ALIASES(X, arg) WARPRAIL_SHORT_ALIASES(X, arg) WARPRAIL_WORD_ALIASES(X, arg)
#define WARPRAIL_C_SWAPPED(X, arg) WARPRAIL_WORDS(X, arg) WARPRAIL_FLOATS(X, arg)
#define WARPRAIL_C_AWAITED(X, arg) WARPRAIL_SHORTS(X, arg) WARPRAIL_WORDS(X, arg)

/* Puts and gets. S is empty for a type, or else a size in bits or "mem". */
#define WARPRAIL_C_MOVE(F, N, T, OP) \
  F(N, void, OP, (T* dest, const T* source, size_t nelems, int pe), (dest, source, nelems, pe))
#define WARPRAIL_C_SIGNAL(F, N, T, OP) \
  F(N, void, OP, \
    (T* dest, const T* source, size_t nelems, uint64_t* sig_addr, uint64_t signal, int sig_op, \
     int pe), \
    (dest, source, nelems, sig_addr, signal, sig_op, pe))
#define WARPRAIL_C_STRIDE(F, N, T, OP) \
  F(N, void, OP, (T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe), \
    (dest, source, dst, sst, nelems, pe))
#define WARPRAIL_C_CONTIGUOUS(F, N, T, S) \
  WARPRAIL_C_MOVE(F, N, T, _put##S) WARPRAIL_C_MOVE(F, N, T, _put##S##_nbi) \
  WARPRAIL_C_MOVE(F, N, T, _get##S) WARPRAIL_C_MOVE(F, N, T, _get##S##_nbi) \
  WARPRAIL_C_SIGNAL(F, N, T, _put##S##_signal) WARPRAIL_C_SIGNAL(F, N, T, _put##S##_signal_nbi)
#define WARPRAIL_C_SIZED(F, N, T, S) \
  WARPRAIL_C_CONTIGUOUS(F, N, T, S) \
  WARPRAIL_C_STRIDE(F, N, T, _iput##S) WARPRAIL_C_STRIDE(F, N, T, _iget##S)
#define WARPRAIL_C_RMA(F, N, T) \
  WARPRAIL_C_SIZED(F, N, T, ) \
  F(N, void, _p, (T* dest, T value, int pe), (dest, value, pe)) \
  F(N, T, _g, (const T* source, int pe), (source, pe))

/* Atomics. One that fetches also has an _nbi form, which takes a place for the result first. */
#define WARPRAIL_C_LIST(...) __VA_ARGS__
#define WARPRAIL_C_FETCH(F, N, T, OP, PARAMETERS, ARGUMENTS) \
  F(N, T, OP, PARAMETERS, ARGUMENTS) \
  F(N, void, OP##_nbi, (T* fetch, WARPRAIL_C_LIST PARAMETERS), (fetch, WARPRAIL_C_LIST ARGUMENTS))
#define WARPRAIL_C_UPDATE(F, N, T, OP, FETCHING_OP) \
  F(N, void, OP, (T* dest, T value, int pe), (dest, value, pe)) \
  WARPRAIL_C_FETCH(F, N, T, FETCHING_OP, (T* dest, T value, int pe), (dest, value, pe))
#define WARPRAIL_C_EXCHANGES(F, N, T) \
  WARPRAIL_C_FETCH(F, N, T, _atomic_fetch, (const T* source, int pe), (source, pe)) \
  WARPRAIL_C_UPDATE(F, N, T, _atomic_set, _atomic_swap)
#define WARPRAIL_C_ARITHMETIC(F, N, T) \
  WARPRAIL_C_FETCH(F, N, T, _atomic_compare_swap, (T* dest, T cond, T value, int pe), \
                   (dest, cond, value, pe)) \
  F(N, void, _atomic_inc, (T* dest, int pe), (dest, pe)) \
  WARPRAIL_C_FETCH(F, N, T, _atomic_fetch_inc, (T* dest, int pe), (dest, pe)) \
  WARPRAIL_C_UPDATE(F, N, T, _atomic_add, _atomic_fetch_add) \
  WARPRAIL_C_UPDATE(F, N, T, _atomic_and, _atomic_fetch_and) \
  WARPRAIL_C_UPDATE(F, N, T, _atomic_or, _atomic_fetch_or) \
  WARPRAIL_C_UPDATE(F, N, T, _atomic_xor, _atomic_fetch_xor)

/* Waits and tests. R is the result of those on one word, or on all. */
#define WARPRAIL_C_SETS(F, N, T, R, OP, VECTOR, V) \
  F(N, R, OP##_all##VECTOR, (T* ivars, size_t nelems, const int* status, int cmp, V cmp_value), \
    (ivars, nelems, status, cmp, cmp_value)) \
  F(N, size_t, OP##_any##VECTOR, \
    (T* ivars, size_t nelems, const int* status, int cmp, V cmp_value), \
    (ivars, nelems, status, cmp, cmp_value)) \
  F(N, size_t, OP##_some##VECTOR, \
    (T* ivars, size_t nelems, size_t* indices, const int* status, int cmp, V cmp_value), \
    (ivars, nelems, indices, status, cmp, cmp_value))
#define WARPRAIL_C_CONDITIONS(F, N, T, R, OP) \
  F(N, R, OP, (T* ivar, int cmp, T cmp_value), (ivar, cmp, cmp_value)) \
  WARPRAIL_C_SETS(F, N, T, R, OP, , T) WARPRAIL_C_SETS(F, N, T, R, OP, _vector, const T*)
#define WARPRAIL_C_WAITS(F, N, T) \
  WARPRAIL_C_CONDITIONS(F, N, T, void, _wait_until) WARPRAIL_C_CONDITIONS(F, N, T, int, _test)

/* Collectives. S is empty or "mem". */
#define WARPRAIL_C_BLOCKS(F, N, T, OP) \
  F(N, int, OP, (shmem_team_t team, T* dest, const T* source, size_t nelems), \
    (team, dest, source, nelems))
#define WARPRAIL_C_SPREAD(F, N, T, S) \
  F(N, int, _broadcast##S, \
    (shmem_team_t team, T* dest, const T* source, size_t nelems, int PE_root), \
    (team, dest, source, nelems, PE_root)) \
  F(N, int, _alltoalls##S, \
    (shmem_team_t team, T* dest, const T* source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems), \
    (team, dest, source, dst, sst, nelems)) \
  WARPRAIL_C_BLOCKS(F, N, T, _alltoall##S) \
  WARPRAIL_C_BLOCKS(F, N, T, _collect##S) WARPRAIL_C_BLOCKS(F, N, T, _fcollect##S)
#define WARPRAIL_C_COLLECTIVES(F, N, T) \
  WARPRAIL_C_SPREAD(F, N, T, ) \
  WARPRAIL_C_BLOCKS(F, N, T, _min_reduce) WARPRAIL_C_BLOCKS(F, N, T, _max_reduce)
#define WARPRAIL_C_SUMS(F, N, T) \
  WARPRAIL_C_BLOCKS(F, N, T, _sum_reduce) WARPRAIL_C_BLOCKS(F, N, T, _prod_reduce)
#define WARPRAIL_C_BITWISE(F, N, T) \
  WARPRAIL_C_BLOCKS(F, N, T, _and_reduce) WARPRAIL_C_BLOCKS(F, N, T, _or_reduce) \
  WARPRAIL_C_BLOCKS(F, N, T, _xor_reduce)

/* Every family for its distinct types, and for their further names. ON_PE and OTHER make a row's
   calls. */
#define WARPRAIL_C_BY_TYPE(ON_PE, OTHER) \
  WARPRAIL_C_REALS(ON_PE, WARPRAIL_C_RMA) \
  WARPRAIL_C_SWAPPED(ON_PE, WARPRAIL_C_EXCHANGES) \
  WARPRAIL_WORDS(ON_PE, WARPRAIL_C_ARITHMETIC) \
  WARPRAIL_C_AWAITED(OTHER, WARPRAIL_C_WAITS) \
  WARPRAIL_C_REALS(OTHER, WARPRAIL_C_COLLECTIVES) \
  WARPRAIL_C_NUMBERS(OTHER, WARPRAIL_C_SUMS) \
  WARPRAIL_C_INTEGERS(OTHER, WARPRAIL_C_BITWISE)
#define WARPRAIL_C_BY_ALIAS(ON_PE, OTHER) \
  WARPRAIL_C_ALIASES(ON_PE, WARPRAIL_C_RMA) \
  WARPRAIL_WORD_ALIASES(ON_PE, WARPRAIL_C_EXCHANGES) \
  WARPRAIL_WORD_ALIASES(ON_PE, WARPRAIL_C_ARITHMETIC) \
  WARPRAIL_WORD_ALIASES(OTHER, WARPRAIL_C_WAITS) \
  WARPRAIL_C_ALIASES(OTHER, WARPRAIL_C_COLLECTIVES) \
  WARPRAIL_C_ALIASES(OTHER, WARPRAIL_C_SUMS) \
  WARPRAIL_C_ALIASES(OTHER, WARPRAIL_C_BITWISE)

/* __extension__ admits _Complex to C++. */
#define WARPRAIL_C_DECLARE(N, R, OP, PARAMETERS, ARGUMENTS) __extension__ R shmem##N##OP PARAMETERS;
#define WARPRAIL_C_DECLARE_BOTH(N, R, OP, PARAMETERS, ARGUMENTS) \
  R shmem##N##OP PARAMETERS; \
  R shmem_ctx##N##OP(shmem_ctx_t ctx, WARPRAIL_C_LIST PARAMETERS);
#define WARPRAIL_C_DECLARE_ROW(FAMILY, NAME, T) FAMILY(WARPRAIL_C_DECLARE, _##NAME, T)
#define WARPRAIL_C_DECLARE_ROW_BOTH(FAMILY, NAME, T) FAMILY(WARPRAIL_C_DECLARE_BOTH, _##NAME, T)

#ifdef __cplusplus
extern "C" {
#endif

WARPRAIL_C_BY_TYPE(WARPRAIL_C_DECLARE_ROW_BOTH, WARPRAIL_C_DECLARE_ROW)
WARPRAIL_C_BY_ALIAS(WARPRAIL_C_DECLARE_ROW_BOTH, WARPRAIL_C_DECLARE_ROW)
WARPRAIL_C_CONTIGUOUS(WARPRAIL_C_DECLARE_BOTH, , void, mem)
WARPRAIL_C_SIZED(WARPRAIL_C_DECLARE_BOTH, , void, 8)
WARPRAIL_C_SIZED(WARPRAIL_C_DECLARE_BOTH, , void, 16)
WARPRAIL_C_SIZED(WARPRAIL_C_DECLARE_BOTH, , void, 32)
WARPRAIL_C_SIZED(WARPRAIL_C_DECLARE_BOTH, , void, 64)
WARPRAIL_C_SIZED(WARPRAIL_C_DECLARE_BOTH, , void, 128)
WARPRAIL_C_SPREAD(WARPRAIL_C_DECLARE, , void, mem)

#ifdef __cplusplus
}
#endif

/* clang-format on */

#endif
