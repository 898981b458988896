// The library's exported functions, apart from fi_fabric.
#include "standin.h"

bool has(const char* word) { return strstr(getenv("EFA_STANDIN"), word); }

uint32_t fi_version(void) {
  unsigned major, minor;
  REQUIRE(sscanf(getenv("EFA_STANDIN"), "%u.%u", &major, &minor) == 2, "a version comes first");
  return FI_VERSION(major, minor);
}

const char* fi_strerror(int code) {
  return code < FI_ERRNO_OFFSET ? strerror(code) : "fabric error";
}

struct whole_info {
  struct fi_info info;
  struct fi_tx_attr tx;
  struct fi_rx_attr rx;
  struct fi_ep_attr ep;
  struct fi_domain_attr domain;
  struct fi_fabric_attr fabric;
};

struct fi_info* fi_dupinfo(const struct fi_info* from) {
  REQUIRE(!from, "the stand-in only makes empty infos");
  struct whole_info* w = calloc(1, sizeof *w);
  w->info = (struct fi_info){.tx_attr = &w->tx,
                             .rx_attr = &w->rx,
                             .ep_attr = &w->ep,
                             .domain_attr = &w->domain,
                             .fabric_attr = &w->fabric};
  return &w->info;
}

void fi_freeinfo(struct fi_info* info) {
  for (struct fi_info* next; info; info = next) {
    next = info->next;
    free(info->domain_attr->name);
    free(info->fabric_attr->name);
    free(info->fabric_attr->prov_name);
    free(info);
  }
}

static const int kMrMode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

static uint64_t rx_cq_data(const struct fi_info* hints) {
  return fi_version() >= FI_VERSION(2, 4) ? hints->mode & FI_RX_CQ_DATA : 0;
}

static bool suits(const struct fi_info* hints, uint32_t api, bool direct) {
  const char* name = hints->fabric_attr->name;
  bool hmem = hints->caps & FI_HMEM;
  int mr_mode = kMrMode | (direct ? FI_MR_LOCAL : 0) | (hmem ? FI_MR_HMEM : 0);
  if (fi_version() < FI_VERSION(2, 1)) {  // it has one fabric, whatever name is asked for
    if (direct) return false;
  } else if (name && strcmp(name, direct ? "efa-direct" : "efa")) {
    return false;
  }
  if (direct && !(hints->mode & FI_CONTEXT2)) return false;
  if (direct && !has("unsolicited") && !rx_cq_data(hints)) return false;
  if (!direct && hints->domain_attr->data_progress == FI_PROGRESS_AUTO) return false;
  if (hmem && (!has("cuda") || (api < FI_VERSION(1, 18) && !has("p2p")))) return false;
  return !(hints->caps & ~(FI_MSG | FI_RMA | FI_HMEM)) && !hints->tx_attr->msg_order &&
         hints->ep_attr->type == FI_EP_RDM && hints->domain_attr->cq_data_size <= 4 &&
         (hints->domain_attr->mr_mode & mr_mode) == mr_mode;
}

static struct fi_info* offer(const struct fi_info* hints, uint32_t api, bool direct,
                             const char* nic) {
  struct fi_info* info = fi_dupinfo(NULL);
  info->caps = hints->caps;
  info->mode = info->rx_attr->mode = direct ? FI_CONTEXT2 | rx_cq_data(hints) : 0;
  info->addr_format = FI_ADDR_EFA;
  info->tx_attr->size = 4096;
  info->rx_attr->size = 8192;
  info->tx_attr->inject_size = direct ? kInline : 4096;
  info->ep_attr->max_msg_size = direct ? kMaxRdma : SIZE_MAX;
  info->domain_attr->name = strdup(nic);
  info->domain_attr->mr_mode = kMrMode | (hints->domain_attr->mr_mode & (FI_MR_LOCAL | FI_MR_HMEM));
  info->domain_attr->mr_key_size = info->domain_attr->cq_data_size = 4;
  info->fabric_attr->name = strdup(direct ? "efa-direct" : "efa");
  info->fabric_attr->prov_name = strdup("efa");
  info->fabric_attr->api_version = api;
  return info;
}

int fi_getinfo(uint32_t api, const char* node, const char* service, uint64_t flags,
               const struct fi_info* hints, struct fi_info** list) {
  static bool started;
  if (!started && fi_version() < FI_VERSION(1, 19)) {
    const char* shm = getenv("FI_EFA_ENABLE_SHM_TRANSFER");
    REQUIRE(shm && !strcmp(shm, "0"), "before 1.19 only the environment keeps shm out");
  }
  started = true;
  REQUIRE(!getenv("FI_EFA_USE_DEVICE_RDMA"), "forcing device RDMA aborts on some hardware");
  if (api > fi_version()) return -FI_ENOSYS;
  REQUIRE(api >= FI_VERSION(1, 18) || api == fi_version(), "device RDMA is off below API 1.18");
  *list = NULL;
  if (node || service || flags || strcmp(hints->fabric_attr->prov_name, "efa")) return -FI_ENODATA;
  struct fi_info** tail = list;
  for (int direct = 1; direct >= 0; direct--) {
    if (!suits(hints, api, direct)) continue;
    *tail = offer(hints, api, direct, "rdmap16s27-rdm");
    (*tail)->next = offer(hints, api, direct, "rdmap32s27-rdm");
    tail = &(*tail)->next->next;
  }
  return *list ? 0 : -FI_ENODATA;
}
