// The few libfabric functions that are real symbols. The rest are inline and need only headers.
#ifndef WARPRAIL_FABRIC_LIBRARY_H_
#define WARPRAIL_FABRIC_LIBRARY_H_

#include <rdma/fabric.h>
#include <stdint.h>

#include "compat.h"

// Later ABIs only append fields, and none of those is used here. So these versions suit whichever
// headers we were built with, and every library from 1.9 on.
#define WR_FI_SYMBOLS(X)       \
  X(fi_version, "FABRIC_1.0")  \
  X(fi_strerror, "FABRIC_1.0") \
  X(fi_fabric, "FABRIC_1.1")   \
  X(fi_getinfo, "FABRIC_1.3")  \
  X(fi_dupinfo, "FABRIC_1.3")  \
  X(fi_freeinfo, "FABRIC_1.3")

#define WR_FI_POINTER(name, version) __typeof__(name)* name;
#define WR_FI_NAME(name, version) #name "@" version " "
#define WR_FI_NAMES WR_FI_SYMBOLS(WR_FI_NAME)
typedef struct {
  WR_FI_SYMBOLS(WR_FI_POINTER)
} wr_fi_table;
extern wr_fi_table wr_fi;

uint32_t wr_version(void);
const char* wr_strerror(int code);
void wr_freeinfo(struct fi_info* info);
int wr_fabric(struct fi_fabric_attr* attr, struct fid_fabric** fabric);

// Lists the provider's reliable-datagram endpoints. The fabric's name and the numeric address to
// bind may each be empty. caps and mode are added to those that every query has.
int wr_getinfo(const char* provider, const char* fabric, const char* source, int mr_mode,
               uint64_t caps, uint64_t mode, struct fi_info** list);

#endif
