#ifndef WARPRAIL_PMIX_SHIM_H_
#define WARPRAIL_PMIX_SHIM_H_

#include "abi.h"

#define WR_PMIX_POINTER(result, name, params) result(*name) params;
#define WR_PMIX_NAME(result, name, params) #name " "
#define WR_PMIX_NAMES WR_PMIX_SYMBOLS(WR_PMIX_NAME, wr_pmix_proc, wr_pmix_value, wr_pmix_info)
typedef struct {
  WR_PMIX_SYMBOLS(WR_PMIX_POINTER, wr_pmix_proc, wr_pmix_value, wr_pmix_info)
} wr_pmix_table;
extern wr_pmix_table wr_pmix;

// An int result below is a PMIx status, and this gives its text.
const char* wr_pmix_error(int status);

// Sets *shared if the library already had a user.
int wr_pmix_init(wr_pmix_proc* self, bool* shared);
int wr_pmix_job_size(wr_pmix_proc self, uint32_t* size);
// Puts and commits a value, and waits until every rank has.
int wr_pmix_share(wr_pmix_proc self, const char* key, char* bytes, size_t n);
// The caller frees *bytes.
int wr_pmix_get(wr_pmix_proc owner, const char* key, char** bytes, size_t* n);
int wr_pmix_finalize(void);

#endif  // WARPRAIL_PMIX_SHIM_H_
