// The part of the PMIx standard's ABI that the shim uses, so that building needs no PMIx headers.
// testdata/check.h checks it against them.
#ifndef WARPRAIL_PMIX_ABI_H_
#define WARPRAIL_PMIX_ABI_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WR_PMIX_JOB_SIZE "pmix.job.size"
#define WR_PMIX_COLLECT_DATA "pmix.collect"
#define WR_PMIX_RANK_WILDCARD (UINT32_MAX - 1)

enum {
  WR_PMIX_BOOL = 1,
  WR_PMIX_UINT32 = 14,
  WR_PMIX_BYTE_OBJECT = 27,
  WR_PMIX_GLOBAL = 3,
  WR_PMIX_ERR_TYPE_MISMATCH = -18,
};

typedef struct {
  char nspace[256];
  uint32_t rank;
} wr_pmix_proc;

typedef struct {
  uint16_t type;
  union {
    bool flag;
    uint32_t uint32;
    struct {
      char* bytes;
      size_t size;
    } bo;
    void* largest[3];
  } data;
} wr_pmix_value;

typedef struct {
  char key[512];
  uint32_t flags;
  wr_pmix_value value;
} wr_pmix_info;

#define WR_PMIX_SYMBOLS(X, proc, value, info)                                \
  X(int, PMIx_Init, (proc*, info*, size_t))                                  \
  X(int, PMIx_Initialized, (void))                                           \
  X(int, PMIx_Finalize, (const info*, size_t))                               \
  X(int, PMIx_Put, (uint8_t, const char*, value*))                           \
  X(int, PMIx_Commit, (void))                                                \
  X(int, PMIx_Fence, (const proc*, size_t, const info*, size_t))             \
  X(int, PMIx_Get, (const proc*, const char*, const info*, size_t, value**)) \
  X(const char*, PMIx_Error_string, (int))

#endif  // WARPRAIL_PMIX_ABI_H_
