/* NVSHMEM's extensions. Programs count on <nvshmem.h> to declare them too, so it has them all. */
#include <nvshmem.h>
