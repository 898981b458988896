// <shmem.h>: atomics. The _nbi forms finish before they return.
#include "pointer.h"
#include "shmem_handles.h"

// clang-format off
#define KIND(T, NAME) (WARPRAIL_ATOMIC_##NAME | (sizeof(T) == 8 ? WARPRAIL_ATOMIC_WIDE : 0))
#define OLD(T, NAME, OPERAND, COMPARAND) \
  VALUE(T, warprail_fetch(__func__, word, KIND(T, NAME), OPERAND, COMPARAND, pe))
#define OLD_INTO(T, NAME, OPERAND, COMPARAND) \
  wr_fetch_into(__func__, fetch, word, KIND(T, NAME), OPERAND, COMPARAND, pe)
#define STORE(T, WORD) (fetch != NULL ? wr_store_result(__func__, fetch, WORD, sizeof(T)) : (void)0)
// The result if the context or its PE is bad.
#define FAILED(T, NAME, OPERAND, COMPARAND) wr_failed_atomic(KIND(T, NAME), OPERAND, COMPARAND)

#define FETCHING(N, T, OP, PARAMETERS, ...) \
  ON_PE(N, T, OP, VALUE(T, FAILED(T, __VA_ARGS__)), PARAMETERS, return OLD(T, __VA_ARGS__)) \
  ON_PE(N, void, OP##_nbi, STORE(T, FAILED(T, __VA_ARGS__)), \
        (T* fetch, WARPRAIL_C_LIST PARAMETERS), \
        OLD_INTO(T, __VA_ARGS__))
#define UPDATE(N, T, OP, FETCHING_OP, NAME, PARAMETERS, OPERAND) \
  ON_PE(N, void, OP, , PARAMETERS, warprail_update(__func__, word, KIND(T, NAME), OPERAND, pe)) \
  FETCHING(N, T, FETCHING_OP, PARAMETERS, NAME, OPERAND, 0)
#define WITH_VALUE(N, T, OP, FETCHING_OP, NAME) \
  UPDATE(N, T, OP, FETCHING_OP, NAME, (T* word, T value), BITS(T, value))

#define EXCHANGES(N, T) \
  FETCHING(N, T, _atomic_fetch, (const T* word), FETCH, 0, 0) \
  WITH_VALUE(N, T, _atomic_set, _atomic_swap, SWAP)
#define ATOMICS(N, T) \
  EXCHANGES(N, T) \
  FETCHING(N, T, _atomic_compare_swap, (T* word, T cond, T value), \
           COMPARE_SWAP, BITS(T, value), BITS(T, cond)) \
  UPDATE(N, T, _atomic_inc, _atomic_fetch_inc, ADD, (T* word), 1) \
  WITH_VALUE(N, T, _atomic_add, _atomic_fetch_add, ADD) \
  WITH_VALUE(N, T, _atomic_and, _atomic_fetch_and, AND) \
  WITH_VALUE(N, T, _atomic_or, _atomic_fetch_or, OR) \
  WITH_VALUE(N, T, _atomic_xor, _atomic_fetch_xor, XOR)

WARPRAIL_WORDS(ROW, ATOMICS)
WARPRAIL_WORD_ALIASES(ROW, ATOMICS)
WARPRAIL_FLOATS(ROW, EXCHANGES)
// clang-format on
