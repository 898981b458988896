/* NVSHMEM's host calls, which are all that <nvshmem.h> gives a host compiler. */
#include <nvshmem.h>
