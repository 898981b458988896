// The few hwloc functions in use.
#ifndef WARPRAIL_HWLOC_SHIM_H_
#define WARPRAIL_HWLOC_SHIM_H_

#include <hwloc.h>

// Loads the library. Returns NULL, or a reason for the caller to free.
char* wr_hwloc_load(const char* path);

// Reads the XML file, or this host if the name is empty. Returns 0 or an errno.
int wr_hwloc_open(const char* xml, hwloc_topology_t* topology);
void wr_hwloc_close(hwloc_topology_t topology);
hwloc_obj_t wr_hwloc_root(hwloc_topology_t topology);

// Returns the object's next CPU, or -1 after the last. Start with -1.
int wr_hwloc_next_cpu(hwloc_obj_t object, int previous);

// Returns the domain times 256 plus the number of the first bus behind a bridge.
unsigned long wr_hwloc_bus_below(hwloc_obj_t bridge);

#endif
