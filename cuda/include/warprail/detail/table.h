/* The one table of element types, from which every typed family of calls is made: those of kernels,
   of <shmem.h> and of <nvshmem.h>. A row is X(arg, NAME, TYPE).

   The rows of a group are distinct types, as _Generic and overloads need. Its ALIASES are further
   names for those, spelled as 64-bit Linux defines them, since NVRTC has no <stdint.h>. */
#ifndef WARPRAIL_DETAIL_TABLE_H
#define WARPRAIL_DETAIL_TABLE_H

/* clang-format off */
#define WARPRAIL_BYTES(X, arg) \
  X(arg, char, char) X(arg, schar, signed char) X(arg, uchar, unsigned char)
#define WARPRAIL_BYTE_ALIASES(X, arg) \
  X(arg, int8, signed char) X(arg, uint8, unsigned char)

#define WARPRAIL_SHORTS(X, arg) \
  X(arg, short, short) X(arg, ushort, unsigned short)
#define WARPRAIL_SHORT_ALIASES(X, arg) \
  X(arg, int16, short) X(arg, uint16, unsigned short)

#define WARPRAIL_WORDS(X, arg) \
  X(arg, int, int) X(arg, long, long) X(arg, longlong, long long) \
  X(arg, uint, unsigned int) X(arg, ulong, unsigned long) X(arg, ulonglong, unsigned long long)
#define WARPRAIL_WORD_ALIASES(X, arg) \
  X(arg, int32, int) X(arg, int64, long) X(arg, uint32, unsigned int) X(arg, uint64, unsigned long) \
  X(arg, size, unsigned long) X(arg, ptrdiff, long)

#define WARPRAIL_FLOATS(X, arg) \
  X(arg, float, float) X(arg, double, double)

/* For the host only. */
#define WARPRAIL_LONG_FLOATS(X, arg) \
  X(arg, longdouble, long double)
#define WARPRAIL_COMPLEXES(X, arg) \
  X(arg, complexf, float _Complex) X(arg, complexd, double _Complex)
/* clang-format on */

#endif
