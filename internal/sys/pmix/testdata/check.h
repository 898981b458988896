// Compiles only if abi.h agrees with the real PMIx headers, and then compares their strings.
#include <pmix.h>
#include <string.h>

#include "../abi.h"

#define SAME(a, b) _Static_assert((a) == (b), #a)
#define FIELD(type, field)                                     \
  SAME(offsetof(wr_##type, field), offsetof(type##_t, field)); \
  SAME(sizeof(((wr_##type*)0)->field), sizeof(((type##_t*)0)->field))

SAME(sizeof(wr_pmix_proc), sizeof(pmix_proc_t));
SAME(sizeof(wr_pmix_value), sizeof(pmix_value_t));
SAME(sizeof(wr_pmix_info), sizeof(pmix_info_t));
FIELD(pmix_proc, nspace);
FIELD(pmix_proc, rank);
FIELD(pmix_value, type);
FIELD(pmix_value, data.flag);
FIELD(pmix_value, data.uint32);
FIELD(pmix_value, data.bo.bytes);
FIELD(pmix_value, data.bo.size);
FIELD(pmix_info, key);
FIELD(pmix_info, flags);
FIELD(pmix_info, value);
SAME(WR_PMIX_RANK_WILDCARD, PMIX_RANK_WILDCARD);
SAME(WR_PMIX_BOOL, PMIX_BOOL);
SAME(WR_PMIX_UINT32, PMIX_UINT32);
SAME(WR_PMIX_BYTE_OBJECT, PMIX_BYTE_OBJECT);
SAME(WR_PMIX_GLOBAL, PMIX_GLOBAL);
SAME(WR_PMIX_ERR_TYPE_MISMATCH, PMIX_ERR_TYPE_MISMATCH);

#define SIGNATURE(result, name, params) \
  _Static_assert(__builtin_types_compatible_p(__typeof__(&name), result(*) params), #name);
WR_PMIX_SYMBOLS(SIGNATURE, pmix_proc_t, pmix_value_t, pmix_info_t)

int main(void) {
  return strcmp(WR_PMIX_JOB_SIZE, PMIX_JOB_SIZE) || strcmp(WR_PMIX_COLLECT_DATA, PMIX_COLLECT_DATA);
}
