#define _GNU_SOURCE
#include "shim.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kOutOfMemory = 1 };  // NVRTC_ERROR_OUT_OF_MEMORY

// NVRTC opens its builtins by bare name, which fails outside the loader's path unless a library of
// that name is loaded already.
static bool load_builtins(const wr_nvrtc* lib) {
  char name[64], beside[PATH_MAX + sizeof name];
  snprintf(name, sizeof name, "libnvrtc-builtins.so.%d.%d", lib->major, lib->minor);
  const char* slash = strrchr(lib->path, '/');
  int folder = slash == NULL ? 0 : (int)(slash + 1 - lib->path);
  snprintf(beside, sizeof beside, "%.*s%s", folder, lib->path, name);
  return dlopen(beside, RTLD_NOW | RTLD_LOCAL) != NULL ||
         dlopen(name, RTLD_NOW | RTLD_LOCAL) != NULL;
}

static bool load(const char* path, wr_nvrtc* lib) {
  void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  struct link_map* map = NULL;
  if (handle == NULL || dlinfo(handle, RTLD_DI_LINKMAP, &map) != 0) return false;
  lib->path = map->l_name;
#define RESOLVE(result, name, params) \
  if ((lib->name = (result(*) params)dlsym(handle, #name)) == NULL) return false;
  WR_NVRTC_SYMBOLS(RESOLVE)
  return lib->nvrtcVersion(&lib->major, &lib->minor) == 0 && load_builtins(lib);
}

bool wr_nvrtc_load(const char* path, wr_nvrtc* lib, char* why, size_t why_size) {
  if (load(path, lib)) return true;
  const char* text = dlerror();
  snprintf(why, why_size, "%s", text != NULL ? text : "nvrtcVersion failed");
  return false;
}

// NVRTC's first compilation takes over three signals, and hands them back with signal(), which
// drops the flags that Go's handlers need. So the first is an empty one, and the handlers are put
// back whole.
void wr_nvrtc_warm_up(const wr_nvrtc* lib) {
  enum { kSignals = 3 };
  static const int signals[kSignals] = {SIGINT, SIGTERM, SIGXFSZ};
  struct sigaction saved[kSignals];
  for (int i = 0; i < kSignals; i++) sigaction(signals[i], NULL, &saved[i]);
  void* program = NULL;
  if (lib->nvrtcCreateProgram(&program, "", "empty.cu", 0, NULL, NULL) == 0) {
    lib->nvrtcCompileProgram(program, 0, NULL);  // the real compilation reports any failure
    lib->nvrtcDestroyProgram(&program);
  }
  for (int i = 0; i < kSignals; i++) sigaction(signals[i], &saved[i], NULL);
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
