// The typed names of kernels' calls. Each family of calls is one macro, which takes what comes
// before a declaration, the start of the name and the element type.
#ifndef WARPRAIL_DETAIL_TYPES_CUH
#define WARPRAIL_DETAIL_TYPES_CUH

#include <warprail/detail/table.h>

// Typed calls are templates too, so that only those in use are compiled.
#define WARPRAIL_LAZY template <class = void>
#define WARPRAIL_GENERIC(FAMILY) FAMILY(template <class T>, shmem, T)
#define WARPRAIL_TYPED(FAMILY, NAME, T) FAMILY(WARPRAIL_LAZY, shmem_##NAME, T)

#define WARPRAIL_WORD_TYPES(FAMILY) \
  WARPRAIL_WORDS(WARPRAIL_TYPED, FAMILY) WARPRAIL_WORD_ALIASES(WARPRAIL_TYPED, FAMILY)
#define WARPRAIL_SHORT_TYPES(FAMILY) \
  WARPRAIL_SHORTS(WARPRAIL_TYPED, FAMILY) WARPRAIL_SHORT_ALIASES(WARPRAIL_TYPED, FAMILY)
#define WARPRAIL_BYTE_TYPES(FAMILY) \
  WARPRAIL_BYTES(WARPRAIL_TYPED, FAMILY) WARPRAIL_BYTE_ALIASES(WARPRAIL_TYPED, FAMILY)
#define WARPRAIL_FLOAT_TYPES(FAMILY) WARPRAIL_FLOATS(WARPRAIL_TYPED, FAMILY)

#endif
