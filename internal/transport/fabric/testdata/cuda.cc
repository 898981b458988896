// Stands in front of a libfabric that was built without CUDA, and answers as one that has it where
// GPU memory is registered. The provider behind it takes that memory for the host's.
//
// CUDA_STANDIN_LIBFABRIC is that library's path. CUDA_STANDIN has the version to report, and then
// what the host has of "p2p", "dmabuf" and "peermem".
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr uint64_t kByDmaBuf = 1ull << 40;
constexpr int kCudaApiPermitted = 10;

bool Has(const char* word) { return strstr(getenv("CUDA_STANDIN"), word); }

void* Find(const char* name, const char* version) {
  static void* library = dlopen(getenv("CUDA_STANDIN_LIBFABRIC"), RTLD_NOW);
  return dlvsym(library, name, version);
}
#define REAL(name, version) reinterpret_cast<decltype(&name)>(Find(#name, version))

// Gives an object a copy of its table of calls, which may be longer than these headers say.
template <class Table>
Table* Own(Table*& table) {
  return table = static_cast<Table*>(memcpy(malloc(table->size), table, table->size));
}

// A process uses one fabric, so one of each is enough.
bool direct;
decltype(fi_ops_fabric::domain) open_domain;
decltype(fi_ops_domain::endpoint) open_endpoint;
decltype(fi_ops_ep::setopt) set_option;
decltype(fi_ops_mr::regattr) register_memory;

int SetOption(fid_t ep, int level, int option, const void* value, size_t length) {
  if (option != kCudaApiPermitted) return set_option(ep, level, option, value, length);
  return direct || Has("p2p") ? 0 : -FI_EOPNOTSUPP;
}

int Register(fid* domain, const fi_mr_attr* attr, uint64_t flags, fid_mr** mr) {
  if (attr->iface != FI_HMEM_CUDA) return register_memory(domain, attr, flags, mr);
  if (!Has("p2p") || !Has(flags & kByDmaBuf ? "dmabuf" : "peermem")) return -FI_EFAULT;
  struct {
    fi_mr_attr known;
    uint64_t later[16];
  } host = {*attr, {}};
  host.known.iface = FI_HMEM_SYSTEM;
  return register_memory(domain, &host.known, flags, mr);
}

template <class Call>
int WithoutHmem(fi_info* info, Call call) {
  const uint64_t caps = info->caps;
  info->caps &= ~FI_HMEM;
  const int code = call();
  info->caps = caps;
  return code;
}

int OpenEndpoint(fid_domain* domain, fi_info* info, fid_ep** ep, void* context) {
  const int code = WithoutHmem(info, [&] { return open_endpoint(domain, info, ep, context); });
  if (code) return code;
  set_option = (*ep)->ops->setopt;
  Own((*ep)->ops)->setopt = SetOption;
  return 0;
}

int OpenDomain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) {
  const int code = WithoutHmem(info, [&] { return open_domain(fabric, info, domain, context); });
  if (code) return code;
  open_endpoint = (*domain)->ops->endpoint;
  Own((*domain)->ops)->endpoint = OpenEndpoint;
  register_memory = (*domain)->mr->regattr;
  Own((*domain)->mr)->regattr = Register;
  return 0;
}

}  // namespace

uint32_t fi_version() {
  unsigned major, minor;
  if (sscanf(getenv("CUDA_STANDIN"), "%u.%u", &major, &minor) != 2) abort();
  return FI_VERSION(major, minor);
}

const char* fi_strerror(int code) { return REAL(fi_strerror, "FABRIC_1.0")(code); }
fi_info* fi_dupinfo(const fi_info* info) { return REAL(fi_dupinfo, "FABRIC_1.3")(info); }
void fi_freeinfo(fi_info* info) { REAL(fi_freeinfo, "FABRIC_1.3")(info); }

int fi_getinfo(uint32_t api, const char* node, const char* service, uint64_t flags,
               const fi_info* hints, fi_info** list) {
  const uint64_t hmem = hints->caps & FI_HMEM;
  if (hmem && !(hints->domain_attr->mr_mode & FI_MR_HMEM)) return -FI_ENODATA;
  const int code = WithoutHmem(const_cast<fi_info*>(hints), [&] {
    return REAL(fi_getinfo, "FABRIC_1.3")(api, node, service, flags, hints, list);
  });
  for (fi_info* info = code ? nullptr : *list; info; info = info->next) info->caps |= hmem;
  return code;
}

int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  const int code = REAL(fi_fabric, "FABRIC_1.1")(attr, fabric, context);
  if (code) return code;
  direct = !strcmp(attr->name, "efa-direct");
  open_domain = (*fabric)->ops->domain;
  Own((*fabric)->ops)->domain = OpenDomain;
  return 0;
}
