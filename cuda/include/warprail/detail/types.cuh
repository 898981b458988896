// The table from which the typed names are made. Each family of calls is one macro, which takes
// what comes before a declaration, the start of the name and the element type.
#ifndef WARPRAIL_DETAIL_TYPES_CUH
#define WARPRAIL_DETAIL_TYPES_CUH

// Typed calls are templates too, so that only those in use are compiled.
#define WARPRAIL_LAZY template <class = void>
#define WARPRAIL_GENERIC(FAMILY) FAMILY(template <class T>, shmem, T)

// The fixed-width types are spelled as 64-bit Linux defines them, since NVRTC has no <stdint.h>.
#define WARPRAIL_WORD_TYPES(FAMILY)                          \
  FAMILY(WARPRAIL_LAZY, shmem_int, int)                      \
  FAMILY(WARPRAIL_LAZY, shmem_long, long)                    \
  FAMILY(WARPRAIL_LAZY, shmem_longlong, long long)           \
  FAMILY(WARPRAIL_LAZY, shmem_uint, unsigned int)            \
  FAMILY(WARPRAIL_LAZY, shmem_ulong, unsigned long)          \
  FAMILY(WARPRAIL_LAZY, shmem_ulonglong, unsigned long long) \
  FAMILY(WARPRAIL_LAZY, shmem_int32, int)                    \
  FAMILY(WARPRAIL_LAZY, shmem_int64, long)                   \
  FAMILY(WARPRAIL_LAZY, shmem_uint32, unsigned int)          \
  FAMILY(WARPRAIL_LAZY, shmem_uint64, unsigned long)         \
  FAMILY(WARPRAIL_LAZY, shmem_size, unsigned long)           \
  FAMILY(WARPRAIL_LAZY, shmem_ptrdiff, long)

#define WARPRAIL_SHORT_TYPES(FAMILY)                  \
  FAMILY(WARPRAIL_LAZY, shmem_short, short)           \
  FAMILY(WARPRAIL_LAZY, shmem_ushort, unsigned short) \
  FAMILY(WARPRAIL_LAZY, shmem_int16, short)           \
  FAMILY(WARPRAIL_LAZY, shmem_uint16, unsigned short)

#define WARPRAIL_BYTE_TYPES(FAMILY)                 \
  FAMILY(WARPRAIL_LAZY, shmem_char, char)           \
  FAMILY(WARPRAIL_LAZY, shmem_schar, signed char)   \
  FAMILY(WARPRAIL_LAZY, shmem_uchar, unsigned char) \
  FAMILY(WARPRAIL_LAZY, shmem_int8, signed char)    \
  FAMILY(WARPRAIL_LAZY, shmem_uint8, unsigned char)

#define WARPRAIL_FLOAT_TYPES(FAMILY)        \
  FAMILY(WARPRAIL_LAZY, shmem_float, float) \
  FAMILY(WARPRAIL_LAZY, shmem_double, double)

#endif
