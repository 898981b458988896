/* The generic names of <shmem.h> in C11. Include that. Each evaluates its arguments once. */
#ifndef WARPRAIL_OPENSHMEM_GENERIC_H
#define WARPRAIL_OPENSHMEM_GENERIC_H

/* clang-format off */
#define WARPRAIL_C_CASE(OP, NAME, T) , T: shmem_##NAME##OP
#define WARPRAIL_C_POINTER_CASE(OP, NAME, T) , T*: shmem_##NAME##OP, const T*: shmem_##NAME##OP
#define WARPRAIL_C_CTX_CASE(OP, NAME, T) , T*: shmem_ctx_##NAME##OP, const T*: shmem_ctx_##NAME##OP

/* Each chooses by the type of the first pointer. After a context, the default is no function, so an
   unknown type does not compile. */
#define WARPRAIL_C_CHOOSE(ROWS, OP, first, second, ...) \
  _Generic((first) ROWS(WARPRAIL_C_POINTER_CASE, OP), \
           shmem_ctx_t: _Generic((second) ROWS(WARPRAIL_C_CTX_CASE, OP), default: 0))
#define WARPRAIL_C_ON_PE(ROWS, OP, ...) WARPRAIL_C_CHOOSE(ROWS, OP, __VA_ARGS__, 0)(__VA_ARGS__)
#define WARPRAIL_C_ON_WORDS(OP, ivars, ...) \
  _Generic(*(ivars) WARPRAIL_C_AWAITED(WARPRAIL_C_CASE, OP))(ivars, __VA_ARGS__)
#define WARPRAIL_C_ON_TEAM(ROWS, OP, team, dest, ...) \
  _Generic(*(dest) ROWS(WARPRAIL_C_CASE, OP))(team, dest, __VA_ARGS__)
/* clang-format on */

#define shmem_p(...) WARPRAIL_C_ON_PE(WARPRAIL_C_REALS, _p, __VA_ARGS__)
#define shmem_g(...) WARPRAIL_C_ON_PE(WARPRAIL_C_REALS, _g, __VA_ARGS__)
#define shmem_put(...) WARPRAIL_C_ON_PE(WARPRAIL_C_REALS, _put, __VA_ARGS__)
#define shmem_get(...) WARPRAIL_C_ON_PE(WARPRAIL_C_REALS, _get, __VA_ARGS__)
#define shmem_put_nbi(...) WARPRAIL_C_ON_PE(WARPRAIL_C_REALS, _put_nbi, __VA_ARGS__)
#define shmem_get_nbi(...) WARPRAIL_C_ON_PE(WARPRAIL_C_REALS, _get_nbi, __VA_ARGS__)
#define shmem_iput(...) WARPRAIL_C_ON_PE(WARPRAIL_C_REALS, _iput, __VA_ARGS__)
#define shmem_iget(...) WARPRAIL_C_ON_PE(WARPRAIL_C_REALS, _iget, __VA_ARGS__)
#define shmem_put_signal(...) WARPRAIL_C_ON_PE(WARPRAIL_C_REALS, _put_signal, __VA_ARGS__)
#define shmem_put_signal_nbi(...) WARPRAIL_C_ON_PE(WARPRAIL_C_REALS, _put_signal_nbi, __VA_ARGS__)

#define shmem_atomic_set(...) WARPRAIL_C_ON_PE(WARPRAIL_C_SWAPPED, _atomic_set, __VA_ARGS__)
#define shmem_atomic_fetch(...) WARPRAIL_C_ON_PE(WARPRAIL_C_SWAPPED, _atomic_fetch, __VA_ARGS__)
#define shmem_atomic_fetch_nbi(...) \
  WARPRAIL_C_ON_PE(WARPRAIL_C_SWAPPED, _atomic_fetch_nbi, __VA_ARGS__)
#define shmem_atomic_swap(...) WARPRAIL_C_ON_PE(WARPRAIL_C_SWAPPED, _atomic_swap, __VA_ARGS__)
#define shmem_atomic_swap_nbi(...) \
  WARPRAIL_C_ON_PE(WARPRAIL_C_SWAPPED, _atomic_swap_nbi, __VA_ARGS__)
#define shmem_atomic_compare_swap(...) \
  WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_compare_swap, __VA_ARGS__)
#define shmem_atomic_compare_swap_nbi(...) \
  WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_compare_swap_nbi, __VA_ARGS__)
#define shmem_atomic_inc(...) WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_inc, __VA_ARGS__)
#define shmem_atomic_add(...) WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_add, __VA_ARGS__)
#define shmem_atomic_and(...) WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_and, __VA_ARGS__)
#define shmem_atomic_or(...) WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_or, __VA_ARGS__)
#define shmem_atomic_xor(...) WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_xor, __VA_ARGS__)
#define shmem_atomic_fetch_inc(...) WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_fetch_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc_nbi(...) \
  WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_fetch_inc_nbi, __VA_ARGS__)
#define shmem_atomic_fetch_add(...) WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_fetch_add, __VA_ARGS__)
#define shmem_atomic_fetch_add_nbi(...) \
  WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_fetch_add_nbi, __VA_ARGS__)
#define shmem_atomic_fetch_and(...) WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_fetch_and, __VA_ARGS__)
#define shmem_atomic_fetch_and_nbi(...) \
  WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_fetch_and_nbi, __VA_ARGS__)
#define shmem_atomic_fetch_or(...) WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_fetch_or, __VA_ARGS__)
#define shmem_atomic_fetch_or_nbi(...) \
  WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_fetch_or_nbi, __VA_ARGS__)
#define shmem_atomic_fetch_xor(...) WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_fetch_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor_nbi(...) \
  WARPRAIL_C_ON_PE(WARPRAIL_WORDS, _atomic_fetch_xor_nbi, __VA_ARGS__)

#define shmem_wait_until(...) WARPRAIL_C_ON_WORDS(_wait_until, __VA_ARGS__)
#define shmem_wait_until_all(...) WARPRAIL_C_ON_WORDS(_wait_until_all, __VA_ARGS__)
#define shmem_wait_until_all_vector(...) WARPRAIL_C_ON_WORDS(_wait_until_all_vector, __VA_ARGS__)
#define shmem_wait_until_any(...) WARPRAIL_C_ON_WORDS(_wait_until_any, __VA_ARGS__)
#define shmem_wait_until_any_vector(...) WARPRAIL_C_ON_WORDS(_wait_until_any_vector, __VA_ARGS__)
#define shmem_wait_until_some(...) WARPRAIL_C_ON_WORDS(_wait_until_some, __VA_ARGS__)
#define shmem_wait_until_some_vector(...) WARPRAIL_C_ON_WORDS(_wait_until_some_vector, __VA_ARGS__)
#define shmem_test(...) WARPRAIL_C_ON_WORDS(_test, __VA_ARGS__)
#define shmem_test_all(...) WARPRAIL_C_ON_WORDS(_test_all, __VA_ARGS__)
#define shmem_test_all_vector(...) WARPRAIL_C_ON_WORDS(_test_all_vector, __VA_ARGS__)
#define shmem_test_any(...) WARPRAIL_C_ON_WORDS(_test_any, __VA_ARGS__)
#define shmem_test_any_vector(...) WARPRAIL_C_ON_WORDS(_test_any_vector, __VA_ARGS__)
#define shmem_test_some(...) WARPRAIL_C_ON_WORDS(_test_some, __VA_ARGS__)
#define shmem_test_some_vector(...) WARPRAIL_C_ON_WORDS(_test_some_vector, __VA_ARGS__)

#define shmem_sync(team) shmem_team_sync(team)
#define shmem_broadcast(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_REALS, _broadcast, __VA_ARGS__)
#define shmem_collect(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_REALS, _collect, __VA_ARGS__)
#define shmem_fcollect(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_REALS, _fcollect, __VA_ARGS__)
#define shmem_alltoall(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_REALS, _alltoall, __VA_ARGS__)
#define shmem_alltoalls(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_REALS, _alltoalls, __VA_ARGS__)
#define shmem_min_reduce(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_REALS, _min_reduce, __VA_ARGS__)
#define shmem_max_reduce(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_REALS, _max_reduce, __VA_ARGS__)
#define shmem_sum_reduce(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_NUMBERS, _sum_reduce, __VA_ARGS__)
#define shmem_prod_reduce(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_NUMBERS, _prod_reduce, __VA_ARGS__)
#define shmem_and_reduce(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_INTEGERS, _and_reduce, __VA_ARGS__)
#define shmem_or_reduce(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_INTEGERS, _or_reduce, __VA_ARGS__)
#define shmem_xor_reduce(...) WARPRAIL_C_ON_TEAM(WARPRAIL_C_INTEGERS, _xor_reduce, __VA_ARGS__)

#endif
