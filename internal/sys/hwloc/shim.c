// clang-format off
//go:build !nohwloc

// clang-format on

#include "shim.h"

#include <errno.h>

wr_hwloc_table wr_hwloc;

bool wr_hwloc_version_matches(void) {
  return wr_hwloc.hwloc_get_api_version() >> 16 == HWLOC_API_VERSION >> 16;
}

// These may be linked into the library, where keeping plugins out does not stop them. The first
// moves the calling thread from CPU to CPU; the rest start a GPU runtime or call an X server.
static const char* const kUnwanted[] = {"x86", "cuda", "nvml", "opencl", "gl", "rsmi", "levelzero"};

int wr_hwloc_open(const char* xml, hwloc_topology_t* topology) {
  if (wr_hwloc.hwloc_topology_init(topology)) return ENOMEM;
  hwloc_topology_t t = *topology;
  for (size_t i = 0; i < sizeof kUnwanted / sizeof *kUnwanted; i++) {
    // It fails for a component that the library lacks.
    wr_hwloc.hwloc_topology_set_components(t, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                           kUnwanted[i]);
  }
  errno = 0;
  // Processes in different cgroups must see the same tree.
  if (wr_hwloc.hwloc_topology_set_flags(t, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) ||
      wr_hwloc.hwloc_topology_set_io_types_filter(t, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) ||
      (*xml && wr_hwloc.hwloc_topology_set_xml(t, xml)) || wr_hwloc.hwloc_topology_load(t)) {
    int code = errno ? errno : EINVAL;
    wr_hwloc.hwloc_topology_destroy(t);
    return code;
  }
  return 0;
}

void wr_hwloc_close(hwloc_topology_t topology) { wr_hwloc.hwloc_topology_destroy(topology); }

hwloc_obj_t wr_hwloc_root(hwloc_topology_t topology) {
  return wr_hwloc.hwloc_get_obj_by_depth(topology, 0, 0);
}

int wr_hwloc_next_cpu(hwloc_obj_t object, int previous) {
  // A set without end has no last CPU, and counts as empty.
  if (!object->cpuset || previous >= wr_hwloc.hwloc_bitmap_last(object->cpuset)) return -1;
  return wr_hwloc.hwloc_bitmap_next(object->cpuset, previous);
}

unsigned long wr_hwloc_bus_below(hwloc_obj_t bridge) {
  return (unsigned long)bridge->attr->bridge.downstream.pci.domain << 8 |
         bridge->attr->bridge.downstream.pci.secondary_bus;
}
