// The kernels of collectives.
#include "../hostkernel/testdata/prelude.h"
#include "builtin.h"
// The prelude comes first.
#include "collective.cu"

BUILTIN_KERNEL(warprail_team_barrier)
BUILTIN_KERNEL(warprail_team_short)
BUILTIN_KERNEL(warprail_team_mapped_move)
BUILTIN_KERNEL(warprail_team_mapped_reduce)
BUILTIN_KERNEL(warprail_team_move)
BUILTIN_KERNEL(warprail_team_reduce)
BUILTIN_KERNEL(warprail_store_words)
