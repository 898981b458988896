// The kernel of a stream's operations on mapped peers.
#include "../hostkernel/testdata/prelude.h"
#include "builtin.h"
// The prelude comes first.
#include "stream.cu"

BUILTIN_KERNEL(warprail_stream)
