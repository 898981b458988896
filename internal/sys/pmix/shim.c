#include "shim.h"

#include <stdlib.h>

wr_pmix_table wr_pmix;

const char* wr_pmix_error(int status) { return wr_pmix.PMIx_Error_string(status); }

int wr_pmix_init(wr_pmix_proc* self, bool* shared) {
  *shared = wr_pmix.PMIx_Initialized();
  return wr_pmix.PMIx_Init(self, NULL, 0);
}

int wr_pmix_finalize(void) { return wr_pmix.PMIx_Finalize(NULL, 0); }

static int get(const wr_pmix_proc* owner, const char* key, int type, wr_pmix_value* out) {
  wr_pmix_value* value = NULL;
  int status = wr_pmix.PMIx_Get(owner, key, NULL, 0, &value);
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
  int status = wr_pmix.PMIx_Put(WR_PMIX_GLOBAL, key, &value);
  if (!status) status = wr_pmix.PMIx_Commit();
  return status ? status : wr_pmix.PMIx_Fence(&self, 1, &collect, 1);
}

int wr_pmix_get(wr_pmix_proc owner, const char* key, char** bytes, size_t* n) {
  wr_pmix_value value;
  int status = get(&owner, key, WR_PMIX_BYTE_OBJECT, &value);
  if (status) return status;
  *bytes = value.data.bo.bytes;
  *n = value.data.bo.size;
  return 0;
}
