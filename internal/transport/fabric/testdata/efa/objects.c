// Fabrics, domains, regions, address vectors and endpoints.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "standin.h"

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
struct endpoint* endpoints[kMaxEndpoints];
uint32_t endpoint_count;
static size_t locked_bytes;

static void close_region(struct region* r) {
  REQUIRE(!r->users, "a region must outlive the operations on it");
  struct region** at = &r->domain->regions;
  while (*at != r) at = &(*at)->next;
  *at = r->next;
  if (r->mapping) munmap(r->mapping, r->mapped);
  if (!r->on_gpu) locked_bytes -= r->length;
  r->domain->children--;
}

static void close_endpoint(struct endpoint* e) {
  abandon(&e->sends);
  abandon(&e->receives);
  abandon(&e->cq->done);
  endpoints[e->number] = e->cq->endpoint = NULL;
  e->domain->children--;
}

static int close_any(struct fid* fid) {
  pthread_mutex_lock(&lock);
  if (fid->fclass == FI_CLASS_DOMAIN) {
    REQUIRE(!((struct domain*)fid)->children, "a domain closes after its children");
  } else if (fid->fclass == FI_CLASS_CQ) {
    REQUIRE(!((struct cq*)fid)->endpoint, "a queue closes after its endpoint");
    ((struct cq*)fid)->domain->children--;
  } else if (fid->fclass == FI_CLASS_AV) {
    ((struct av*)fid)->domain->children--;
  } else if (fid->fclass == FI_CLASS_MR) {
    close_region((struct region*)fid);
  } else if (fid->fclass == FI_CLASS_EP) {
    close_endpoint((struct endpoint*)fid);
  }
  pthread_mutex_unlock(&lock);
  free(fid);
  return 0;
}

static int bind_endpoint(struct fid* fid, struct fid* other, uint64_t flags) {
  struct endpoint* e = (struct endpoint*)fid;
  if (other->fclass == FI_CLASS_AV) {
    e->av = (struct av*)other;
    return 0;
  }
  if (flags != (FI_TRANSMIT | FI_RECV)) return -FI_EBADFLAGS;
  e->cq = (struct cq*)other;
  e->cq->endpoint = e;
  return 0;
}

static int enable(struct fid* fid, int command, void* argument) {
  struct endpoint* e = (struct endpoint*)fid;
  if (command != FI_ENABLE || !e->av || !e->cq) return -FI_EINVAL;
  REQUIRE(!e->shm, "peers on one host go through shm unless that is turned off");
  REQUIRE(e->cq->size >= e->tx_size + e->rx_size, "the queue must hold every completion");
  e->enabled = true;
  return 0;
}

static struct fi_ops fid_ops = {
    .size = sizeof fid_ops, .close = close_any, .bind = bind_endpoint, .control = enable};

static void* make(size_t size, size_t class, struct domain* parent) {
  struct fid* fid = calloc(1, size);
  *fid = (struct fid){.fclass = class, .ops = &fid_ops};
  if (parent) parent->children++;
  return fid;
}

// fi_mr_attr as of libfabric 2.0, and what FI_MR_DMABUF makes its first field point to.
struct attr_2_0 {
  char as_in_1_17[80];
  void* hmem_data;
  size_t page_size;
  void* base_mr;
  size_t sub_mr_cnt;
};

struct dmabuf {
  int fd;
  uint64_t offset;
  size_t len;
  void* base_addr;
};

static int place(struct region* r, const struct fi_mr_attr* attr, bool by_dmabuf) {
  if (by_dmabuf) {
    const struct dmabuf* d = (const struct dmabuf*)attr->mr_iov;
    if (!has("dmabuf") || !has("p2p")) return -FI_EOPNOTSUPP;
    if ((uintptr_t)d->base_addr % (uintptr_t)getpagesize()) return -FI_EINVAL;
    r->mapped = d->offset + d->len;
    r->mapping = mmap(NULL, r->mapped, PROT_READ | PROT_WRITE, MAP_SHARED, d->fd, 0);
    if (r->mapping == MAP_FAILED) return -FI_EBADF;
    r->address = (uintptr_t)d->base_addr + d->offset;
    r->bytes = (char*)r->mapping + d->offset;
    r->length = d->len;
    return 0;
  }
  r->bytes = attr->mr_iov->iov_base;
  r->address = (uintptr_t)r->bytes;
  r->length = attr->mr_iov->iov_len;
  // Without peer-to-peer, the efa fabric takes GPU memory all the same, and bounces it.
  if (r->on_gpu) return (has("p2p") ? has("peermem") : !r->domain->direct) ? 0 : -FI_EFAULT;
  struct rlimit limit;
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (has("memlock") && locked_bytes + r->length > limit.rlim_cur) return -FI_ENOMEM;
  locked_bytes += r->length;
  return 0;
}

static int regattr(struct fid* fid, const struct fi_mr_attr* attr, uint64_t flags,
                   struct fid_mr** mr) {
  static uint32_t keys;
  struct domain* d = (struct domain*)fid;
  struct attr_2_0 whole;
  memcpy(&whole, attr, sizeof whole);
  REQUIRE(!whole.hmem_data && !whole.page_size && !whole.base_mr, "later fields are read too");
  if (flags & ~(d->api >= FI_VERSION(1, 20) ? UINT64_C(1) << 40 : 0)) return -FI_EBADFLAGS;
  if (attr->iov_count != 1 || attr->offset) return -FI_EINVAL;
  bool on_gpu = attr->iface == FI_HMEM_CUDA;
  if (on_gpu && !has("cuda")) return -FI_ENOSYS;
  REQUIRE(!on_gpu || d->hmem, "without FI_HMEM, GPU memory is taken for the host's");
  REQUIRE(on_gpu || !flags, "a dma-buf needs its iface");

  pthread_mutex_lock(&lock);
  struct region* r = make(sizeof *r, FI_CLASS_MR, NULL);
  r->domain = d;
  r->on_gpu = on_gpu;
  int rc = place(r, attr, flags);
  if (rc) {
    free(r);
  } else {
    r->fid.mem_desc = r;
    r->fid.key = ++keys << 16;
    r->next = d->regions;
    d->regions = r;
    d->children++;
    *mr = &r->fid;
  }
  pthread_mutex_unlock(&lock);
  return rc;
}

static int insert(struct fid_av* fid, const void* name, size_t count, fi_addr_t* peer,
                  uint64_t flags, void* context) {
  struct av* av = (struct av*)fid;
  pthread_mutex_lock(&lock);
  memcpy(&av->peers[av->count], name, sizeof(uint32_t));
  *peer = av->count++;
  pthread_mutex_unlock(&lock);
  return 1;
}

static int open_av(struct fid_domain* d, struct fi_av_attr* attr, struct fid_av** fid,
                   void* context) {
  static struct fi_ops_av ops = {.size = sizeof ops, .insert = insert};
  if (attr->flags) return -FI_ENOSYS;
  struct av* av = make(sizeof *av, FI_CLASS_AV, (struct domain*)d);
  av->fid.ops = &ops;
  av->domain = (struct domain*)d;
  *fid = &av->fid;
  return 0;
}

static int open_cq(struct fid_domain* d, struct fi_cq_attr* attr, struct fid_cq** fid,
                   void* context) {
  if (attr->format != FI_CQ_FORMAT_DATA || attr->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
  struct cq* cq = make(sizeof *cq, FI_CLASS_CQ, (struct domain*)d);
  cq->fid.ops = &cq_ops;
  cq->domain = (struct domain*)d;
  cq->size = attr->size;
  *fid = &cq->fid;
  return 0;
}

size_t inject_limit(const struct endpoint* e, bool rma) {
  return !e->domain->direct ? 4096 : rma ? 0 : kInline;
}

static int get_option(fid_t fid, int level, int option, void* value, size_t* length) {
  struct endpoint* e = (struct endpoint*)fid;
  if (fi_version() < FI_VERSION(2, 0) || option < 12 || option > 19) return -FI_ENOPROTOOPT;
  if (*length < sizeof(size_t)) return -FI_ETOOSMALL;
  // The largest message, tagged message, RMA and atomic; then the same four for injection.
  size_t largest = !e->domain->direct ? SIZE_MAX : option == 14 ? kMaxRdma : kMtu;
  *(size_t*)value = option < 16 ? largest : inject_limit(e, option == 18);
  return 0;
}

static int set_option(fid_t fid, int level, int option, const void* value, size_t length) {
  struct endpoint* e = (struct endpoint*)fid;
  REQUIRE(!e->enabled, "options are set before fi_enable");
  if (length != sizeof(bool)) return -FI_EINVAL;
  bool on = *(const bool*)value, direct = e->domain->direct;
  if (option == 10 && fi_version() >= FI_VERSION(1, 18)) {  // FI_OPT_CUDA_API_PERMITTED
    if (!direct && !has("cuda")) return -FI_EINVAL;
    if (!direct && !on && !has("p2p")) return -FI_EOPNOTSUPP;
    e->cuda_api = on && !direct;
  } else if (option == 11 && fi_version() >= FI_VERSION(1, 19)) {  // ..._SHARED_MEMORY_PERMITTED
    e->shm = on && !direct;
  } else if (option == 8 - 0xefa0000 && fi_version() >= FI_VERSION(2, 5)) {  // unsolicited writes
    if (direct && !on && !e->rx_cq_data) return -FI_EOPNOTSUPP;
    e->unsolicited = on && has("unsolicited");
  } else {
    return -FI_ENOPROTOOPT;
  }
  return 0;
}

static int get_name(fid_t fid, void* name, size_t* length) {
  if (*length < kAddressSize) return -FI_ETOOSMALL;
  memset(name, 0xfe, *length = kAddressSize);
  memcpy(name, &((struct endpoint*)fid)->number, sizeof(uint32_t));
  return 0;
}

static int open_endpoint(struct fid_domain* d, struct fi_info* info, struct fid_ep** fid,
                         void* context) {
  static struct fi_ops_ep ops = {.size = sizeof ops, .getopt = get_option, .setopt = set_option};
  static struct fi_ops_cm cm = {.size = sizeof cm, .getname = get_name};
  struct endpoint* e = make(sizeof *e, FI_CLASS_EP, (struct domain*)d);
  e->fid =
      (struct fid_ep){.fid = e->fid.fid, .ops = &ops, .cm = &cm, .msg = &msg_ops, .rma = &rma_ops};
  e->domain = (struct domain*)d;
  e->tx_size = info->tx_attr->size;
  e->rx_size = info->rx_attr->size;
  e->rx_cq_data = info->mode & FI_RX_CQ_DATA;
  e->unsolicited = has("unsolicited");
  e->shm = !e->domain->direct && fi_version() >= FI_VERSION(1, 19);
  e->cuda_api = !e->domain->direct && e->domain->api >= FI_VERSION(1, 18);
  pthread_mutex_lock(&lock);
  REQUIRE(endpoint_count < kMaxEndpoints, "the stand-in has room for so many endpoints");
  endpoints[e->number = endpoint_count++] = e;
  pthread_mutex_unlock(&lock);
  *fid = &e->fid;
  return 0;
}

static void forked(void) { REQUIRE(false, "fork needs fork support"); }

static int open_domain(struct fid_fabric* f, struct fi_info* info, struct fid_domain** fid,
                       void* context) {
  static struct fi_ops_domain ops = {
      .size = sizeof ops, .av_open = open_av, .cq_open = open_cq, .endpoint = open_endpoint};
  static struct fi_ops_mr mr = {.size = sizeof mr, .regattr = regattr};
  struct domain* d = make(sizeof *d, FI_CLASS_DOMAIN, NULL);
  d->fid.ops = &ops;
  d->fid.mr = &mr;
  d->api = ((struct fabric*)f)->api;
  d->direct = !strcmp(info->fabric_attr->name, "efa-direct");
  d->hmem = info->caps & FI_HMEM;
  *fid = &d->fid;
  return -pthread_atfork(forked, NULL, NULL);
}

int fi_fabric(struct fi_fabric_attr* attr, struct fid_fabric** fid, void* context) {
  static struct fi_ops_fabric ops = {.size = sizeof ops, .domain = open_domain};
  struct fabric* f = make(sizeof *f, FI_CLASS_FABRIC, NULL);
  f->fid.ops = &ops;
  f->api = attr->api_version;
  *fid = &f->fid;
  return 0;
}
