/* A check for the headers' own use of a program's pointers. */
#ifndef WARPRAIL_C_POINTER_H
#define WARPRAIL_C_POINTER_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns 1 if the CPU can use an argument, such as the place for a handle. For NULL or GPU memory
   it fails the call, with the argument's name, and returns 0. Given a pointer, gcc would warn of a
   result that is not yet initialised. */
int warprail_check_host(const char* call, uintptr_t address, const char* name);

#ifdef __cplusplus
}
#endif

#endif
