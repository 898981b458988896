#include "shim.h"

#include <stdlib.h>

enum { kOutOfMemory = 1 };  // NVRTC_ERROR_OUT_OF_MEMORY

int wr_nvrtc_version(const wr_nvrtc* lib, int* major, int* minor) {
  return lib->nvrtcVersion(major, minor);
}

int wr_nvrtc_archs(const wr_nvrtc* lib, int* archs, int room) {
  int n = 0;
  if (lib->nvrtcGetNumSupportedArchs(&n) != 0 || n > room) return 0;
  return lib->nvrtcGetSupportedArchs(archs) == 0 ? n : 0;
}

void wr_nvrtc_compile_empty(const wr_nvrtc* lib) {
  void* program = NULL;
  if (lib->nvrtcCreateProgram(&program, "", "empty.cu", 0, NULL, NULL) != 0) return;
  lib->nvrtcCompileProgram(program, 0, NULL);
  lib->nvrtcDestroyProgram(&program);
}

// Copies one of a program's products into new memory, with a NUL after it.
static int fetch(void* program, int (*get_size)(void*, size_t*), int (*get)(void*, char*),
                 char** data, size_t* size) {
  int result = get_size(program, size);
  if (result != 0 || *size == 0) return result;
  *data = calloc(*size + 1, 1);
  return *data == NULL ? kOutOfMemory : get(program, *data);
}

wr_nvrtc_output wr_nvrtc_compile(const wr_nvrtc* lib, const char* name, const char* source,
                                 int headers, const char* const* header_names,
                                 const char* const* header_texts, int options,
                                 const char* const* option_texts) {
  wr_nvrtc_output out = {0};
  void* program = NULL;
  int result = lib->nvrtcCreateProgram(&program, source, name, headers, header_texts, header_names);
  if (result == 0) {
    result = lib->nvrtcCompileProgram(program, options, option_texts);
    size_t log_size = 0;
    int logged =
        fetch(program, lib->nvrtcGetProgramLogSize, lib->nvrtcGetProgramLog, &out.log, &log_size);
    if (result == 0) result = logged;
    if (result == 0) {
      result =
          fetch(program, lib->nvrtcGetCUBINSize, lib->nvrtcGetCUBIN, &out.cubin, &out.cubin_size);
    }
    lib->nvrtcDestroyProgram(&program);
  }
  if (result != 0) out.failure = lib->nvrtcGetErrorString(result);
  return out;
}
