#include "shim.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static struct {
#define DECLARE(result, name, params) result(*name) params;
  WR_PMIX_SYMBOLS(DECLARE, wr_pmix_proc, wr_pmix_value, wr_pmix_info)
} lib;

char* wr_pmix_load(const char* path) {
  void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!handle) return strdup(dlerror());
#define RESOLVE(result, name, params) \
  if (!(lib.name = (result(*) params)dlsym(handle, #name))) return strdup(dlerror());
  WR_PMIX_SYMBOLS(RESOLVE, wr_pmix_proc, wr_pmix_value, wr_pmix_info)
  return NULL;
}

const char* wr_pmix_error(int status) { return lib.PMIx_Error_string(status); }

int wr_pmix_init(wr_pmix_proc* self, bool* shared) {
  *shared = lib.PMIx_Initialized();
  return lib.PMIx_Init(self, NULL, 0);
}

int wr_pmix_finalize(void) { return lib.PMIx_Finalize(NULL, 0); }

static int get(const wr_pmix_proc* owner, const char* key, int type, wr_pmix_value* out) {
  wr_pmix_value* value = NULL;
  int status = lib.PMIx_Get(owner, key, NULL, 0, &value);
  if (status) return status;
  *out = *value;
  free(value);
  return out->type == type ? 0 : WR_PMIX_ERR_TYPE_MISMATCH;
}

int wr_pmix_job_size(wr_pmix_proc self, uint32_t* size) {
  wr_pmix_value value = {0};
  self.rank = WR_PMIX_RANK_WILDCARD;
  int status = get(&self, WR_PMIX_JOB_SIZE, WR_PMIX_UINT32, &value);
  *size = value.data.uint32;
  return status;
}

int wr_pmix_share(wr_pmix_proc self, const char* key, char* bytes, size_t n) {
  wr_pmix_value value = {.type = WR_PMIX_BYTE_OBJECT, .data.bo = {bytes, n}};
  wr_pmix_info collect = {.key = WR_PMIX_COLLECT_DATA,
                          .value = {.type = WR_PMIX_BOOL, .data.flag = true}};
  self.rank = WR_PMIX_RANK_WILDCARD;
  int status = lib.PMIx_Put(WR_PMIX_GLOBAL, key, &value);
  if (!status) status = lib.PMIx_Commit();
  return status ? status : lib.PMIx_Fence(&self, 1, &collect, 1);
}

int wr_pmix_get(wr_pmix_proc owner, const char* key, char** bytes, size_t* n) {
  wr_pmix_value value;
  int status = get(&owner, key, WR_PMIX_BYTE_OBJECT, &value);
  if (status) return status;
  *bytes = value.data.bo.bytes;
  *n = value.data.bo.size;
  return 0;
}
