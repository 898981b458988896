// The few hwloc functions in use.
#ifndef WARPRAIL_HWLOC_SHIM_H_
#define WARPRAIL_HWLOC_SHIM_H_

#include <hwloc.h>
#include <stdbool.h>

#define WR_HWLOC_SYMBOLS(X)             \
  X(hwloc_get_api_version)              \
  X(hwloc_topology_init)                \
  X(hwloc_topology_set_components)      \
  X(hwloc_topology_set_flags)           \
  X(hwloc_topology_set_io_types_filter) \
  X(hwloc_topology_set_xml)             \
  X(hwloc_topology_load)                \
  X(hwloc_topology_destroy)             \
  X(hwloc_get_obj_by_depth)             \
  X(hwloc_bitmap_next)                  \
  X(hwloc_bitmap_last)

#define WR_HWLOC_POINTER(name) __typeof__(name)* name;
#define WR_HWLOC_NAME(name) #name " "
#define WR_HWLOC_NAMES WR_HWLOC_SYMBOLS(WR_HWLOC_NAME)
typedef struct {
  WR_HWLOC_SYMBOLS(WR_HWLOC_POINTER)
} wr_hwloc_table;
extern wr_hwloc_table wr_hwloc;

// Whether the loaded library has the major version of the headers.
bool wr_hwloc_version_matches(void);

// Reads the XML file, or this host if the name is empty. Returns 0 or an errno.
int wr_hwloc_open(const char* xml, hwloc_topology_t* topology);
void wr_hwloc_close(hwloc_topology_t topology);
hwloc_obj_t wr_hwloc_root(hwloc_topology_t topology);

// Returns the object's next CPU, or -1 after the last. Start with -1.
int wr_hwloc_next_cpu(hwloc_obj_t object, int previous);

// Returns the domain times 256 plus the number of the first bus behind a bridge.
unsigned long wr_hwloc_bus_below(hwloc_obj_t bridge);

#endif
