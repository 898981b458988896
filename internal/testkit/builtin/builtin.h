// The table of the kernels. Each other .cc file of this folder adds those of one module.
#ifndef WARPRAIL_TESTKIT_BUILTIN_H
#define WARPRAIL_TESTKIT_BUILTIN_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct builtin_kernel {
  const char* name;
  size_t argument_size;
  void (*enter)(unsigned block, unsigned blocks, const char* argument);
  const struct builtin_kernel* next;
} builtin_kernel;

// Gives NULL if there is no such kernel.
const builtin_kernel* builtin_find(const char* name);
// Returns once every block has ended.
void builtin_run(const builtin_kernel* kernel, unsigned blocks, const void* argument);
// Gives true, so that it can initialise a variable.
int builtin_add(builtin_kernel* kernel);

#ifdef __cplusplus
}
#endif

// Adds a kernel to the table. It needs hostkernel's prelude.
#define BUILTIN_KERNEL(NAME)                                                               \
  static builtin_kernel NAME##_entry{                                                      \
      #NAME, hostkernel::param_size(NAME, 0),                                              \
      [](unsigned i, unsigned n, const char* arg) { hostkernel::enter(NAME, i, n, arg); }, \
      nullptr};                                                                            \
  [[maybe_unused]] static const int NAME##_added = builtin_add(&NAME##_entry);

#endif
