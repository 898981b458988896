// clang-format off
//go:build !nofabric
//  clang-format on

#define _GNU_SOURCE
#include "library.h"

#include <rdma/fi_errno.h>
#include <string.h>

wr_fi_table wr_fi;

uint32_t wr_version(void) { return wr_fi.fi_version(); }
const char* wr_strerror(int code) { return wr_fi.fi_strerror(code); }
void wr_freeinfo(struct fi_info* info) { wr_fi.fi_freeinfo(info); }

int wr_fabric(struct fi_fabric_attr* attr, struct fid_fabric** fabric) {
  return wr_fi.fi_fabric(attr, fabric, NULL);
}

int wr_getinfo(const char* provider, const char* fabric, const char* source, int mr_mode,
               uint64_t caps, uint64_t mode, struct fi_info** list) {
  struct fi_info* hints = wr_fi.fi_dupinfo(NULL);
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

  uint32_t api = wr_fi.fi_version() < WR_API ? wr_fi.fi_version() : WR_API;
  if (!*source) source = NULL;
  uint64_t flags = source ? FI_SOURCE | FI_NUMERICHOST : 0;
  int rc = wr_fi.fi_getinfo(api, source, NULL, flags, hints, list);
  wr_fi.fi_freeinfo(hints);
  return rc;
}
