/* The host's side of the collectives in typed.h. Include <nvshmem.h>. */
#ifndef WARPRAIL_NVSHMEM_COLLECTIVE_H
#define WARPRAIL_NVSHMEM_COLLECTIVE_H

#include <warprail/nvshmem/forms.h>

WARPRAIL_NV_HOST int warprail_nv_collective(const char* call, int kind, int team, void* dest,
                                            const void* source, size_t count, size_t size, int root,
                                            int reduction, int type_class) {
  const warprail_collective collective = {kind, team, dest,      source,    count,
                                          size, root, reduction, type_class};
  return warprail_run(call, &collective);
}

#endif
