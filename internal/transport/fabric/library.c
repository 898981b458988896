// clang-format off
//go:build !nofabric
//  clang-format on

#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>
#include <rdma/fi_errno.h>
#include <signal.h>
#include <string.h>

// Later ABIs only append fields, and none of those is used here. So these versions suit whichever
// headers we were built with, and every library from 1.9 on.
#define SYMBOLS(X)             \
  X(fi_version, "FABRIC_1.0")  \
  X(fi_strerror, "FABRIC_1.0") \
  X(fi_fabric, "FABRIC_1.1")   \
  X(fi_getinfo, "FABRIC_1.3")  \
  X(fi_dupinfo, "FABRIC_1.3")  \
  X(fi_freeinfo, "FABRIC_1.3")

#define DECLARE(name, version) __typeof__(name)* name;
static struct { SYMBOLS(DECLARE) } lib;

char* wr_load(const char* path) {
  void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!handle) return strdup(dlerror());
#define RESOLVE(name, version) \
  if (!(lib.name = dlvsym(handle, #name, version))) return strdup(dlerror());
  SYMBOLS(RESOLVE)
  return NULL;
}

uint32_t wr_version(void) { return lib.fi_version(); }
const char* wr_strerror(int code) { return lib.fi_strerror(code); }
void wr_freeinfo(struct fi_info* info) { lib.fi_freeinfo(info); }

int wr_fabric(struct fi_fabric_attr* attr, struct fid_fabric** fabric) {
  return lib.fi_fabric(attr, fabric, NULL);
}

int wr_getinfo(const char* provider, const char* fabric, const char* source, int mr_mode,
               uint64_t caps, uint64_t mode, struct fi_info** list) {
  struct fi_info* hints = lib.fi_dupinfo(NULL);
  if (!hints) return -FI_ENOMEM;
  hints->caps = FI_MSG | FI_RMA | caps;
  hints->mode = FI_CONTEXT | FI_CONTEXT2 | mode;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
  hints->domain_attr->mr_mode = mr_mode | (caps & FI_HMEM ? FI_MR_HMEM : 0);
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->cq_data_size = sizeof(uint32_t);
  hints->fabric_attr->prov_name = strdup(provider);
  hints->fabric_attr->name = *fabric ? strdup(fabric) : NULL;

  uint32_t api = lib.fi_version() < WR_API ? lib.fi_version() : WR_API;
  if (!*source) source = NULL;
  uint64_t flags = source ? FI_SOURCE | FI_NUMERICHOST : 0;
  int rc = lib.fi_getinfo(api, source, NULL, flags, hints, list);
  lib.fi_freeinfo(hints);
  return rc;
}

// What libfabric's shm provider and the PSM libraries take over.
static const int kSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM};
enum { kSignalCount = sizeof kSignals / sizeof *kSignals };
static struct sigaction saved[kSignalCount];

void wr_save_signals(void) {
  for (int i = 0; i < kSignalCount; i++) sigaction(kSignals[i], NULL, &saved[i]);
}

void wr_restore_signals(void) {
  for (int i = 0; i < kSignalCount; i++) sigaction(kSignals[i], &saved[i], NULL);
}
