// Protection domains and memory regions.
#include "standin.h"

namespace standin {

std::map<uint32_t, Region*> regions;

char* Find(ibv_pd* pd, uint32_t key, uint64_t address, uint64_t length) {
  auto it = regions.find(key);
  if (it == regions.end() || it->second->pd != pd) return nullptr;
  Region* r = it->second;
  uint64_t offset = address - reinterpret_cast<uint64_t>(r->addr);
  return offset <= r->length && length <= r->length - offset ? r->bytes + offset : nullptr;
}

char* Local(Pair* p, const ibv_sge& sge) {
  char* registered = Find(p->qp_base.pd, sge.lkey, sge.addr, sge.length);
  RULE(registered || (sge.length == 0 && !Home(p)->model->efa));
  return registered;
}

Region* NewRegion(ibv_pd* pd, uint64_t address, size_t length, int access, char* bytes) {
  LOCK;
  if (access & IBV_ACCESS_RELAXED_ORDERING) standin_controls.relaxed_regions++;
  access &= ~IBV_ACCESS_RELAXED_ORDERING;
  RULE(Of(pd->context)->model->efa ||
       access == (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ));
  Region* r = Make<Region>(pd->context);
  r->pd = pd;
  r->addr = reinterpret_cast<void*>(address);
  r->length = length;
  r->bytes = bytes;
  return regions[r->lkey = r->rkey = ++serial << 16] = r;
}

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* c) { return Make<ibv_pd>(c); }
int ibv_dealloc_pd(ibv_pd* pd) { return Drop(pd); }

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* start, size_t length, int access) {
  const uint64_t address = reinterpret_cast<uint64_t>(start);
  if (address & kGpu && !Of(pd->context)->model->gpudirect) return Refuse(EFAULT);
  if (!EfaCanLock(length)) return Refuse(ENOMEM);
  return NewRegion(pd, address, length, access, reinterpret_cast<char*>(address & ~kGpu));
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* start, size_t length, uint64_t iova, unsigned access) {
  RULE(iova == reinterpret_cast<uint64_t>(start));
  return ibv_reg_mr(pd, start, length, access);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                          int access) {
  if (!Of(pd->context)->model->gpudirect) return Refuse(EOPNOTSUPP);
  RULE((iova - offset) % getpagesize() == 0);
  void* all = mmap(nullptr, offset + length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (all == MAP_FAILED) return nullptr;
  Region* r = NewRegion(pd, iova, length, access, static_cast<char*>(all) + offset);
  r->mapped = offset + length;
  return r;
}

int ibv_dereg_mr(ibv_mr* mr) {
  LOCK;
  Region* r = static_cast<Region*>(mr);
  if (r->mapped) munmap(r->bytes + r->length - r->mapped, r->mapped);
  regions.erase(r->lkey);
  return Drop(r);
}

}  // extern "C"
}  // namespace standin
