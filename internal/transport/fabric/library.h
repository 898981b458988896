// The few libfabric functions that are real symbols. The rest are inline and need only headers.
#ifndef WARPRAIL_FABRIC_LIBRARY_H_
#define WARPRAIL_FABRIC_LIBRARY_H_

#include <rdma/fabric.h>
#include <stdint.h>

#include "compat.h"

// Loads the library. Returns NULL, or a reason for the caller to free.
char* wr_load(const char* path);

uint32_t wr_version(void);
const char* wr_strerror(int code);
void wr_freeinfo(struct fi_info* info);
int wr_fabric(struct fi_fabric_attr* attr, struct fid_fabric** fabric);

// Lists the provider's reliable-datagram endpoints. The fabric's name and the numeric address to
// bind may each be empty. caps and mode are added to those that every query has.
int wr_getinfo(const char* provider, const char* fabric, const char* source, int mr_mode,
               uint64_t caps, uint64_t mode, struct fi_info** list);

// Bracket calls that may install signal handlers. One bracket may be open at a time.
void wr_save_signals(void);
void wr_restore_signals(void);

#endif
