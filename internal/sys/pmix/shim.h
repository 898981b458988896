#ifndef WARPRAIL_PMIX_SHIM_H_
#define WARPRAIL_PMIX_SHIM_H_

#include "abi.h"

// Returns NULL, or a reason that the caller frees. The rest return a PMIx status.
char* wr_pmix_load(const char* path);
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
