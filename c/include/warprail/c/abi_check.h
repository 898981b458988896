/* Tells the library which ABI each source file of the program was compiled for. The library
   refuses to initialise unless some file has told it, and every one has named its own. */
#ifndef WARPRAIL_C_ABI_CHECK_H
#define WARPRAIL_C_ABI_CHECK_H

#include <warprail/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A binding that includes no header calls this itself, before it initialises. It is weak so that a
   file which only uses the headers' constants needs no library. */
void warprail_expect_abi(int version) __attribute__((weak));

#ifdef __cplusplus
}
#endif

#if !defined(WARPRAIL_BUILDING_LIBRARY) && !defined(__CUDA_ARCH__)
/* The priority puts it ahead of the program's own constructors, which may initialise. */
__attribute__((constructor(101), used)) static void warprail_announce_abi(void) {
  if (warprail_expect_abi) warprail_expect_abi(WARPRAIL_ABI_VERSION);
}
#endif

#endif
