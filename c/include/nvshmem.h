/* NVSHMEM 3's interface, on warprail. Link with -lwarprail; no relocatable device code is needed.
   Under a host compiler there are only the host's calls. */
#ifndef WARPRAIL_NVSHMEM_H
#define WARPRAIL_NVSHMEM_H

#include <warprail/nvshmem/collective.h>
#include <warprail/nvshmem/init.h>
#include <warprail/nvshmem/rma.h>
#include <warprail/nvshmem/setup.h>
#include <warprail/nvshmem/stream.h>
#include <warprail/nvshmem/team.h>
#include <warprail/nvshmem/typed.h>
#include <warprail/nvshmem/typed_stream.h>
#include <warprail/nvshmem/wait.h>
#ifdef WARPRAIL_NV_CUDA
#include <warprail/nvshmem/launch.h>
#endif
#include <warprail/nvshmem/unsupported.h>

#endif
