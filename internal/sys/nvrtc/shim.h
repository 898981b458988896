// The part of NVRTC that warprail uses, and what Go calls.
#ifndef WARPRAIL_NVRTC_SHIM_H_
#define WARPRAIL_NVRTC_SHIM_H_

#include <stddef.h>

// clang-format off
// Result, name and parameters. An int result is an nvrtcResult; void* is an nvrtcProgram.
#define WR_NVRTC_SYMBOLS(X)                                                                 \
  X(const char*, nvrtcGetErrorString, (int))                                                \
  X(int, nvrtcVersion, (int*, int*))                                                        \
  X(int, nvrtcGetNumSupportedArchs, (int*))                                                 \
  X(int, nvrtcGetSupportedArchs, (int*))                                                    \
  X(int, nvrtcCreateProgram, (void**, const char*, const char*, int, const char* const*,    \
                              const char* const*))                                          \
  X(int, nvrtcDestroyProgram, (void**))                                                     \
  X(int, nvrtcCompileProgram, (void*, int, const char* const*))                             \
  X(int, nvrtcGetProgramLogSize, (void*, size_t*))                                          \
  X(int, nvrtcGetProgramLog, (void*, char*))                                                \
  X(int, nvrtcGetCUBINSize, (void*, size_t*))                                               \
  X(int, nvrtcGetCUBIN, (void*, char*))
// clang-format on

#define WR_NVRTC_POINTER(result, name, params) result(*name) params;
#define WR_NVRTC_NAME(result, name, params) #name " "
#define WR_NVRTC_NAMES WR_NVRTC_SYMBOLS(WR_NVRTC_NAME)
typedef struct {
  WR_NVRTC_SYMBOLS(WR_NVRTC_POINTER)
} wr_nvrtc;

// The caller frees log and cubin, either of which may be null.
typedef struct {
  const char* failure;  // null on success
  char* log;
  char* cubin;
  size_t cubin_size;
} wr_nvrtc_output;

int wr_nvrtc_version(const wr_nvrtc* lib, int* major, int* minor);

// Lists the architectures that it compiles for, such as 90, if they fit. Returns their number, or
// 0.
int wr_nvrtc_archs(const wr_nvrtc* lib, int* archs, int room);

// Compiles an empty program, and ignores the outcome.
void wr_nvrtc_compile_empty(const wr_nvrtc* lib);

wr_nvrtc_output wr_nvrtc_compile(const wr_nvrtc* lib, const char* name, const char* source,
                                 int headers, const char* const* header_names,
                                 const char* const* header_texts, int options,
                                 const char* const* option_texts);

#endif  // WARPRAIL_NVRTC_SHIM_H_
