// A mock of the CUDA driver, with two GPUs. Every module holds one kernel, which runs on the host:
//   fill(int* out, char unused, int value) sets out[i] = value + i for each thread i.
// The exception is the module of work.ptx, whose kernels are also played on the host.
// Settings: MOCK_CUDA_MPS (0), MOCK_CUDA_SMS (4), MOCK_CUDA_MIB (4096, of each GPU),
// MOCK_CUDA_VERSION (13000), MOCK_CUDA_INIT (the result of cuInit),
// MOCK_CUDA_HOST_POINTERS (1; 0 denies that the GPU sees pinned memory at the host's addresses),
// MOCK_CUDA_NO_IMPORT (refuse another process's memory),
// MOCK_CUDA_STRICT (refuse stores without a barrier, peer access and managed memory), and
// MOCK_CUDA_OPAQUE (the CPU faults on device memory, as it does on a GPU's).
// A program may also call mock_cuMemcpy, mock_cuMemsetD8 and mock_cuDevicePrimaryCtxReset.
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

namespace {

using Handle = uintptr_t;
enum {
  kInvalid = 1,
  kNotStarted = 3,
  kNoMemory = 2,
  kNoContext = 201,
  kDestroyed = 709,
  kNotSupported = 801
};
constexpr size_t kPage = 2 << 20;  // no other memory shares one with device memory
constexpr int kHost = -1;
constexpr Handle kContextStep = 1 << 16;  // GPU i has context (i + 1) * step; its streams add 8

struct Block {
  size_t size;
  int gpu;
  int file;        // behind device memory, so that it can be mapped twice; otherwise -1
  Handle owner;    // the context
  char* bytes;     // where the CPU reaches them
  bool allocated;  // and not merely pinned
  bool reserved;   // only its segments have memory, and each says which GPU has it
};
struct Segment {
  size_t size;
  int gpu;
  unsigned access;  // a bit for each GPU
};
// What a handle of the virtual memory calls points to. The file has one more byte, the GPU.
struct Memory {
  int file, gpu;
  size_t size;
};
struct Memset {
  uint64_t addr;
  int value;
  size_t size;
};
struct Location {
  int type, id;
};
struct Atomic {
  void* addr;
  uint64_t value, comparand;
  uint32_t kind, ordered;
};
struct Stage {
  uint32_t words, copies;
};
struct Entry {
  uint64_t offset : 40, op : 7, fetches : 1, number : 16;
  uint64_t value;
};
struct BurstLists {
  Stage stages[1 << 15];
  Entry words[1 << 17], copies[1 << 14];
  uint64_t results[1 << 16];
};
struct Work {
  uint64_t* state;  // withdrawn, and begun
  uint64_t *reply, ticket;
  uint32_t count;
  uint16_t unordered, within_gpu;
  uint64_t list, base;
  Stage end;
  uint64_t mailbox;
  struct {
    char *to, *from;
    uint64_t length : 62, kind : 2;
  } moves[32];
};
struct Op {
  uint32_t kind;
  uint64_t addr, value;
  uint32_t flags, pad[5];
};

std::mutex mu;
std::map<uint64_t, Block> blocks;
std::map<uint64_t, Segment> segments;
std::vector<Memset> memsets;  // that have returned, and run as late as they may
std::atomic<bool> started;
std::atomic<uint64_t> lives[2];  // of each primary context; odd while it is active
std::atomic<unsigned> flags[2];  // likewise
constexpr unsigned kSyncMemops = 0x80;
thread_local Handle current, beneath;

int Setting(const char* name, int otherwise) {
  return getenv(name) != nullptr ? atoi(getenv(name)) : otherwise;
}

size_t Capacity() { return size_t(Setting("MOCK_CUDA_MIB", 4096)) << 20; }

int Gpu() { return current / kContextStep - 1; }

// Finds the block that holds n bytes at addr, or returns one of size zero. With a GPU, segments
// count only if that may use them, and are then as good as its own.
std::pair<uint64_t, Block> Find(uint64_t addr, size_t n, int gpu = kHost) {
  std::lock_guard lock(mu);
  auto next = blocks.upper_bound(addr);
  if (next == blocks.begin()) return {};
  auto [start, block] = *--next;
  if (addr + n > start + block.size) return {};
  for (uint64_t at = addr; block.reserved && at < addr + n;) {
    auto segment = segments.upper_bound(at);
    if (segment == segments.begin()) return {};
    auto [first, found] = *--segment;
    if (at >= first + found.size || (gpu != kHost && !(found.access >> gpu & 1))) return {};
    block.gpu = gpu != kHost ? gpu : found.gpu;
    at = first + found.size;
  }
  return {start, block};
}

bool Holds(int gpu, uint64_t addr, size_t n) {
  Block block = Find(addr, n, gpu).second;
  return block.size > 0 && block.gpu == gpu;
}

// Gives the CPU's way to any address.
template <class T>
T* Reach(T* p) {
  auto [start, block] = Find(uint64_t(p), 1);
  return block.size > 0 ? reinterpret_cast<T*>(block.bytes + (uint64_t(p) - start)) : p;
}

int Add(void* p, size_t n, int gpu, bool allocated, int file = -1, void* bytes = nullptr) {
  std::lock_guard lock(mu);
  const Block block{n, gpu, file, current, static_cast<char*>(bytes ? bytes : p), allocated, false};
  return n > 0 && blocks.insert({uint64_t(p), block}).second ? 0 : kInvalid;
}

int Remove(void* p) {
  std::lock_guard lock(mu);
  return blocks.erase(uint64_t(p)) ? 0 : kInvalid;
}

int Alloc(void** p, size_t n, int gpu) {
  if (n > size_t{1} << 32) return kNoMemory;
  *p = mmap(nullptr, n, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*p == MAP_FAILED) return n == 0 ? kInvalid : kNoMemory;
  memset(*p, 0xa5, n);
  return Add(*p, n, gpu, true);
}

int Map(void** p, size_t n, int file) {
  void* room =
      mmap(nullptr, n + 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return kNoMemory;
  *p = static_cast<char*>(room) + -uintptr_t(room) % kPage;
  const bool opaque = Setting("MOCK_CUDA_OPAQUE", 0);
  void* bytes = mmap(opaque ? nullptr : *p, n, PROT_READ | PROT_WRITE,
                     MAP_SHARED | (opaque ? 0 : MAP_FIXED), file, 0);
  return bytes == MAP_FAILED ? kInvalid : Add(*p, n, Gpu(), true, file, bytes);
}

int AllocDevice(void** p, size_t n) {
  if (n == 0) return kInvalid;
  if (n > size_t{1} << 32) return kNoMemory;
  int file = memfd_create("mock", MFD_CLOEXEC);
  if (ftruncate(file, n) != 0 || Map(p, n, file) != 0) return kNoMemory;
  memset(Reach(*p), 0xa5, n);
  return 0;
}

int Free(void* p) {
  Block block = Find(uint64_t(p), 1).second;
  if (Remove(p) != 0) return kInvalid;
  if (block.file >= 0) close(block.file);
  // The addresses stay reserved, so that a later use faults.
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  return block.allocated && mmap(block.bytes, block.size, PROT_NONE, flags, -1, 0) == MAP_FAILED;
}

// Maps n bytes of addresses that fault, aligned to a page of the GPU, or in place of those at `at`.
char* Unbacked(size_t n, char* at = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
  void* room = mmap(at, at ? n : n + kPage, PROT_NONE, flags, -1, 0);
  return room == MAP_FAILED ? nullptr : static_cast<char*>(room) + -uintptr_t(room) % kPage;
}

int Reserve(char** p, size_t n) {
  if (n == 0 || n % kPage != 0) return kInvalid;
  *p = Unbacked(n);
  char* bytes = Setting("MOCK_CUDA_OPAQUE", 0) ? Unbacked(n) : *p;
  if (*p == nullptr || bytes == nullptr) return kNoMemory;
  std::lock_guard lock(mu);
  blocks[uint64_t(*p)] = {n, 0, -1, 0, bytes, false, true};
  return 0;
}

// The caller holds mu.
bool HasSegments(uint64_t addr, size_t n) {
  auto last = segments.lower_bound(addr + n);
  return last != segments.begin() && (--last, last->first + last->second.size > addr);
}

int Unreserve(uint64_t addr, size_t n) {
  std::lock_guard lock(mu);
  auto found = blocks.find(addr);
  if (found == blocks.end() || found->second.size != n || HasSegments(addr, n)) return kInvalid;
  munmap(found->second.bytes, n);
  if (uint64_t(found->second.bytes) != addr) munmap(reinterpret_cast<void*>(addr), n);
  blocks.erase(found);
  return 0;
}

int CreateMemory(Memory** memory, size_t n, const int* properties) {
  if (n == 0 || n % kPage != 0 || properties[0] != 1 || properties[2] != 1) return kInvalid;
  const char gpu = properties[3];
  size_t used = n;
  std::lock_guard lock(mu);
  for (auto& [start, segment] : segments) used += segment.gpu == gpu ? segment.size : 0;
  if (used > Capacity()) return kNoMemory;
  const int file = memfd_create("mock", MFD_CLOEXEC);
  const std::vector<char> dirt(4096, char(0xa5));
  if (pwrite(file, &gpu, 1, n) != 1 || pwrite(file, dirt.data(), dirt.size(), 0) < 0) {
    return close(file), kNoMemory;
  }
  *memory = new Memory{file, gpu, n};
  return 0;
}

int ImportMemory(Memory** memory, int fd) {
  if (Setting("MOCK_CUDA_NO_IMPORT", 0)) return kNoMemory;
  struct stat about;
  char gpu;
  if (fstat(fd, &about) != 0 || pread(fd, &gpu, 1, about.st_size - 1) != 1) return kInvalid;
  *memory = new Memory{fcntl(fd, F_DUPFD_CLOEXEC, 0), gpu, size_t(about.st_size - 1)};
  return (*memory)->file < 0 ? kNoMemory : 0;
}

// The CPU's way to n bytes of a reserved range, or null. The caller holds mu.
char* InReserved(uint64_t addr, size_t n) {
  auto next = blocks.upper_bound(addr);
  if (next == blocks.begin()) return nullptr;
  auto [start, block] = *--next;
  return block.reserved && addr + n <= start + block.size ? block.bytes + (addr - start) : nullptr;
}

int MapSegment(uint64_t addr, size_t n, const Memory& memory) {
  std::lock_guard lock(mu);
  char* bytes = InReserved(addr, n);
  if (!bytes || addr % kPage != 0 || n != memory.size || HasSegments(addr, n)) return kInvalid;
  segments[addr] = {n, memory.gpu, 0};
  return mmap(bytes, n, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory.file, 0) != bytes;
}

int UnmapSegment(uint64_t addr, size_t n) {
  std::lock_guard lock(mu);
  auto found = segments.find(addr);
  if (found == segments.end() || found->second.size != n) return kInvalid;
  segments.erase(found);
  return Unbacked(n, InReserved(addr, n)) == nullptr;
}

int Allow(uint64_t addr, size_t n, Location where) {
  std::lock_guard lock(mu);
  for (const uint64_t end = addr + n; addr < end;) {
    auto found = segments.find(addr);
    if (found == segments.end()) return kInvalid;
    if (found->second.gpu != where.id && Setting("MOCK_CUDA_STRICT", 0)) return kInvalid;
    found->second.access |= 1 << where.id;
    addr += found->second.size;
  }
  return 0;
}

int Destroy(Handle context) {
  mu.lock();
  const auto all = blocks;
  mu.unlock();
  for (auto [start, block] : all) {
    if (block.owner == context) Free(reinterpret_cast<void*>(start));
  }
  return 0;
}

bool Destroyed(Handle context) {
  return context % kContextStep == 0 && lives[context / kContextStep - 1] % 2 == 0;
}

int Retain(Handle* context, int gpu) {
  lives[gpu] |= 1;
  *context = (gpu + 1) * kContextStep;
  return 0;
}

int Reset(int gpu) {
  lives[gpu] += lives[gpu] % 2;
  flags[gpu] = 0;
  return Destroy((gpu + 1) * kContextStep);
}

int Create(Handle* context, int gpu) {
  static std::atomic<Handle> made;
  beneath = current;
  *context = current = (gpu + 1) * kContextStep + 32 * ++made;
  return 0;
}

int FinishMemsets() {
  std::vector<Memset> pending;
  mu.lock();
  pending.swap(memsets);
  mu.unlock();
  for (const Memset& m : pending) memset(Reach(reinterpret_cast<char*>(m.addr)), m.value, m.size);
  return 0;
}

int QueueMemset(const Memset& m) {
  mu.lock();
  memsets.push_back(m);
  mu.unlock();
  return flags[Gpu()] & kSyncMemops ? FinishMemsets() : 0;
}

int Advise(uint64_t addr, size_t n, int advice, Location where) {
  bool right = advice == 3 ? where.type == 2 : advice == 5 && where.type == 1 && where.id == Gpu();
  return right && Holds(Gpu(), addr, n) ? 0 : kInvalid;
}

int CopyWithin(void* dst, const void* src, size_t n) {
  for (const void* p : {src, static_cast<const void*>(dst)}) {
    if (!Holds(Gpu(), uint64_t(p), n)) return kInvalid;
  }
  memcpy(Reach(dst), Reach(src), n);
  return 0;
}

int Attribute(int key) {
  if (key == 133) return Setting("MOCK_CUDA_MPS", 0);
  if (key == 100) return 0;
  if (key == 91) return Setting("MOCK_CUDA_HOST_POINTERS", 1);
  if (key == 89) return !Setting("MOCK_CUDA_STRICT", 0);
  return key == 75 ? 9 : key == 76 ? 0 : key == 16 ? Setting("MOCK_CUDA_SMS", 4) : 1 << 17;
}

// A module is a byte for each of its kernels, which says what that is.
enum Kernel : char { kFill, kMoves, kAtomics, kBurst, kLinger };
const char* const kKernelNames[] = {"fill", "warprail_moves", "warprail_atomics", "warprail_burst",
                                    "warprail_linger"};

int Load(void** module, const char* image) {
  const bool works = strstr(image, kKernelNames[kMoves]) != nullptr;
  if (Alloc(module, works ? 4 : 1, Gpu()) != 0) return kNoMemory;
  memcpy(*module, works ? "\1\2\3\4" : "", works ? 4 : 1);
  return 0;
}

Kernel KernelOf(Handle f) { return *reinterpret_cast<Kernel*>(f); }

int Functions(Handle* functions, unsigned n, Handle module) {
  for (unsigned i = 0; i < n; i++) functions[i] = module + i;
  return 0;
}

int ParamSize(Handle f, size_t i, size_t* size) {
  if (i >= (KernelOf(f) == kFill ? 3 : 1)) return kInvalid;
  *size = KernelOf(f) == kFill ? "\x08\x01\x04"[i] : sizeof(Work);
  return 0;
}

// Applies op to its word and returns the old value. Other processes may map and change the word.
template <class Word, class Float>
Word Update(const Atomic& op) {
  Word* word = Reach(static_cast<Word*>(op.addr));
  const Word v = op.value;
  Word old = __atomic_load_n(word, __ATOMIC_SEQ_CST);
  for (;;) {
    const Word swapped = old == Word(op.comparand) ? v : old;
    const Float sum = __builtin_bit_cast(Float, old) + __builtin_bit_cast(Float, v);
    const Word next[] = {old,           v,
                         swapped,       Word(old + v),
                         Word(old & v), Word(old | v),
                         Word(old ^ v), __builtin_bit_cast(Word, sum)};
    const Word found = __sync_val_compare_and_swap(word, old, next[op.kind & 7]);
    if (found == old) return old;
    old = found;
  }
}

uint64_t Update(const Atomic& op) {
#ifdef __FLT16_MAX__
  if (op.kind & 16) return Update<uint16_t, _Float16>(op);
#else
  if (op.kind & 16) abort();  // this compiler cannot add halves
#endif
  return op.kind & 8 ? Update<uint64_t, double>(op) : Update<uint32_t, float>(op);
}

bool Usable(const void* p, size_t n) {
  return Holds(Gpu(), uint64_t(p), n) || Holds(kHost, uint64_t(p), n);
}

int Move(const Work& work) {
  for (auto* move = work.moves; move < work.moves + work.count; move++) {
    const size_t n = move->length;
    if (!Usable(move->to, n) || (move->kind < 2 && !Usable(move->from, n))) return kInvalid;
    if (move->kind < 2) memcpy(Reach(move->to), Reach(move->from), n);
    if (move->kind == 2) memset(Reach(move->to), 0, n);
    if (move->kind == 3) memcpy(Reach(move->to), &move->from, n);
  }
  return 0;
}

int Apply(const Work& work) {
  Atomic* list = reinterpret_cast<Atomic*>(work.list);
  if (!Holds(kHost, work.list, work.count * sizeof *list)) return kInvalid;
  for (Atomic* op = list; op < list + work.count; op++) op->value = Update(*op);
  return 0;
}

void Play(const Entry& entry, uint64_t base, uint64_t* results) {
  enum { kStore = 64, kCopyIn, kCopyOut };
  void *at = reinterpret_cast<void*>(base + entry.offset), *host = (void*)entry.value;
  if (entry.op == kStore) memcpy(Reach(at), &entry.value, entry.number);
  if (entry.op == kCopyIn) memcpy(Reach(at), host, 8 * entry.number);
  if (entry.op == kCopyOut) memcpy(host, Reach(at), 8 * entry.number);
  if (entry.op >= kStore) return;
  const uint64_t old = Update({at, entry.value, results[entry.number], uint32_t(entry.op), 0});
  if (entry.fetches) results[entry.number] = old;
}

int Burst(const Work& work) {
  if (!Holds(kHost, work.list, sizeof(BurstLists))) return kInvalid;
  auto* lists = reinterpret_cast<BurstLists*>(work.list);
  Stage at = {};
  for (const Stage* end = lists->stages; end < lists->stages + work.count; end++) {
    for (; at.copies < end->copies; at.copies++)
      Play(lists->copies[at.copies], work.base, lists->results);
    for (; at.words < end->words; at.words++)
      Play(lists->words[at.words], work.base, lists->results);
  }
  return 0;
}

int Offer(Kernel kernel, const Work& work) {
  if (!Usable(work.state, 24) || !Usable(work.reply, 8)) return kInvalid;
  const bool lingers = kernel == kLinger;  // for no time, since a launch runs to its end here
  if (lingers) kernel = work.unordered != 0 ? kMoves : kAtomics;
  uint64_t* state = Reach(work.state);
  __atomic_store_n(state + 1, work.ticket, __ATOMIC_SEQ_CST);
  const bool goes = __atomic_load_n(state, __ATOMIC_SEQ_CST) != work.ticket;
  const int result = goes ? (kernel == kMoves     ? Move
                             : kernel == kAtomics ? Apply
                                                  : Burst)(work)
                          : 0;
  const uint64_t reply = lingers && goes ? work.ticket + 4 + 1 : work.ticket + 1 + goes;
  if (result == 0) __atomic_store_n(work.reply, reply, __ATOMIC_SEQ_CST);
  return result;
}

int Copy(void* dst, const void* src, size_t n, const void* device, const void* host) {
  // The driver takes pageable memory too, which only a reset gives the library a reason to use.
  const bool pinned = Holds(kHost, uint64_t(host), n) || lives[Gpu()] > 1;
  if (!Holds(Gpu(), uint64_t(device), n) || !pinned) return kInvalid;
  memcpy(Reach(dst), Reach(src), n);
  return 0;
}

// The fields of a CUDA_MEMCPY2D, by their words.
int CopyRows(const uint64_t* rows) {
  auto *from = reinterpret_cast<char*>(rows[4]), *to = reinterpret_cast<char*>(rows[11]);
  if (rows[6] != rows[14] || rows[13] != rows[14]) return kInvalid;
  return Copy(to, from, rows[14] * rows[15], to, from);
}

int CopyBatch(char** dst, char** src, const size_t* sizes, size_t n, const int* how) {
  if (n == 0 || how[0] != 1) return kInvalid;
  while (n-- > 0) {
    if (Copy(dst[n], src[n], sizes[n], dst[n], src[n]) != 0 &&
        Copy(dst[n], src[n], sizes[n], src[n], dst[n]) != 0)
      return kInvalid;
  }
  return 0;
}

int Store(unsigned n, const Op* ops) {
  if (n == 0 || n > 255) return kInvalid;
  for (const Op* op = ops; op < ops + n; op++) {
    size_t size = op->kind == 5 ? 8 : 4;
    if (op->flags != 0 && Setting("MOCK_CUDA_STRICT", 0)) return kInvalid;
    if (Find(op->addr, size).second.size == 0) return kInvalid;
    auto* word = Reach(reinterpret_cast<uint64_t*>(op->addr));
    if (op->kind != 4) memcpy(word, &op->value, size);
    // A wait holds up the caller, as there is no stream to hold up.
    while (op->kind == 4 && int64_t(__atomic_load_n(word, __ATOMIC_ACQUIRE) - op->value) < 0)
      usleep(50);
  }
  return 0;
}

int Locate(unsigned n, const int* keys, void** values, uint64_t addr) {
  auto [start, block] = Find(addr, 1);
  for (unsigned i = 0; i < n && block.size > 0; i++) {
    if (keys[i] == 2) *static_cast<int*>(values[i]) = block.gpu == kHost ? 1 : 2;
    if (keys[i] == 8)
      *static_cast<unsigned*>(values[i]) = block.gpu != kHost && block.file < 0 && !block.reserved;
    if (keys[i] == 9) *static_cast<int*>(values[i]) = block.gpu;
    if (keys[i] == 11) *static_cast<uint64_t*>(values[i]) = start;
    if (keys[i] == 12) *static_cast<size_t*>(values[i]) = block.size;
  }
  return 0;
}

// Only launches of fill are captured, and a capture takes those of every stream.
using Graph = std::vector<std::function<void()>>;
Graph* capture;

int Fill(unsigned threads, void** args) {
  int *out, value;
  memcpy(&out, args[0], sizeof out);
  memcpy(&value, args[2], sizeof value);
  auto run = [=] {
    for (unsigned i = 0; i < threads; i++) Reach(out)[i] = value + i;
  };
  capture != nullptr ? capture->push_back(run) : run();
  return 0;
}

int Replay(const Graph& graph) {
  for (auto& run : graph) run();
  return 0;
}

template <class T, class V>
int Set(T* out, V value) {
  *out = value;
  return 0;
}

int Unsupported() { return kNotSupported; }

}  // namespace

#define ANYWHERE(call, result) \
  extern "C" int mock_##call { return result; }
#define IN_CONTEXT(call, result) \
  ANYWHERE(call, current == 0 ? kNoContext : Destroyed(current) ? kDestroyed : (result))

// clang-format off
ANYWHERE(cuInit(unsigned), getenv("CUDA_DEVICE_MAX_CONNECTIONS") ? (started = true, Setting("MOCK_CUDA_INIT", 0)) : kInvalid)
ANYWHERE(cuGetErrorName(int, const char** s), Set(s, "MOCK_ERROR"))
ANYWHERE(cuGetErrorString(int, const char** s), Set(s, "mock error"))
ANYWHERE(cuDeviceGetCount(int* n), Set(n, 2))
ANYWHERE(cuDeviceGet(int* dev, int i), Set(dev, i))
ANYWHERE(cuDeviceGetName(char* s, int n, int), snprintf(s, n, "Mock GPU") < 0)
ANYWHERE(cuDeviceGetPCIBusId(char* s, int n, int dev), snprintf(s, n, "0000:A%d:00.0", dev) < 0)
ANYWHERE(cuDeviceGetAttribute(int* v, int key, int), Set(v, Attribute(key)))
ANYWHERE(cuDeviceTotalMem(size_t* n, int), Set(n, Capacity()))
ANYWHERE(cuDevicePrimaryCtxRetain(Handle* ctx, int dev), Retain(ctx, dev))
ANYWHERE(cuDevicePrimaryCtxReset(int dev), Reset(dev))
ANYWHERE(cuCtxCreate(Handle* ctx, unsigned, int dev), Create(ctx, dev))
ANYWHERE(cuCtxGetId(Handle ctx, uint64_t* id), Destroyed(ctx) ? kDestroyed : Set(id, ctx % kContextStep != 0 ? ctx : ctx + lives[ctx / kContextStep - 1]))
ANYWHERE(cuCtxGetCurrent(Handle* ctx), Set(ctx, current))
ANYWHERE(cuCtxSetCurrent(Handle ctx), Set(&current, ctx))
ANYWHERE(cuCtxGetDevice(int* dev), current == 0 ? kNoContext : Set(dev, Gpu()))
// A context that a call left on the thread makes a later push fail, unless that is of a private one.
ANYWHERE(cuCtxPushCurrent(Handle ctx), current != 0 && ctx % kContextStep == 0 ? kInvalid : (beneath = current, Set(&current, ctx)))
ANYWHERE(cuCtxPopCurrent(Handle*), current == 0 ? kNoContext : Set(&current, beneath) + Set(&beneath, 0))
IN_CONTEXT(cuCtxSynchronize(), FinishMemsets())
IN_CONTEXT(cuMemcpy(char* dst, const char* src, size_t n), (FinishMemsets(), memcpy(Reach(dst), Reach(src), n), 0))
IN_CONTEXT(cuMemsetD8(uint64_t p, unsigned char value, size_t n), QueueMemset({p, value, n}))
IN_CONTEXT(cuCtxGetFlags(unsigned* v), Set(v, flags[Gpu()].load()))
IN_CONTEXT(cuCtxSetFlags(unsigned v), (flags[Gpu()] = v, FinishMemsets()))
IN_CONTEXT(cuCtxGetLimit(size_t* v, int), Set(v, 1024))
IN_CONTEXT(cuCtxGetStreamPriorityRange(int* least, int* greatest), Set(least, 0) + Set(greatest, -5))
ANYWHERE(cuDeviceCanAccessPeer(int* can, int from, int to), Set(can, from != to && !Setting("MOCK_CUDA_STRICT", 0)))
ANYWHERE(cuDeviceGetP2PAttribute(int* v, int key, int from, int to), from == to ? kInvalid : Set(v, key == 3))
IN_CONTEXT(cuMemAllocManaged(void** p, size_t n, unsigned flags), flags == 1 ? Alloc(p, n, Gpu()) : kInvalid)
IN_CONTEXT(cuMemAdvise(uint64_t p, size_t n, int advice, Location where), Advise(p, n, advice, where))
IN_CONTEXT(cuMemcpyDtoDAsync(void* dst, const void* src, size_t n, Handle), CopyWithin(dst, src, n))
IN_CONTEXT(cuMemAlloc(void** p, size_t n), AllocDevice(p, n))
IN_CONTEXT(cuMemFree(void* p), Free(p))
ANYWHERE(cuMemAddressReserve(char** p, size_t n), Reserve(p, n))
ANYWHERE(cuMemAddressFree(uint64_t p, size_t n), Unreserve(p, n))
ANYWHERE(cuMemCreate(Memory** memory, size_t n, const int* properties), CreateMemory(memory, n, properties))
ANYWHERE(cuMemRelease(Memory* memory), (close(memory->file), delete memory, 0))
ANYWHERE(cuMemExportToShareableHandle(int* fd, Memory* memory), (*fd = fcntl(memory->file, F_DUPFD_CLOEXEC, 0)) < 0 ? kNoMemory : 0)
ANYWHERE(cuMemImportFromShareableHandle(Memory** memory, intptr_t fd), ImportMemory(memory, fd))
ANYWHERE(cuMemMap(uint64_t p, size_t n, size_t, Memory* memory), MapSegment(p, n, *memory))
ANYWHERE(cuMemUnmap(uint64_t p, size_t n), UnmapSegment(p, n))
ANYWHERE(cuMemSetAccess(uint64_t p, size_t n, const Location* where), Allow(p, n, *where))
IN_CONTEXT(cuMemHostAlloc(void** p, size_t n, unsigned), Alloc(p, n, kHost))
IN_CONTEXT(cuMemFreeHost(void* p), Free(p))
IN_CONTEXT(cuMemHostRegister(void* p, size_t n, unsigned), Add(p, n, kHost, false))
IN_CONTEXT(cuMemHostUnregister(void* p), Remove(p))
IN_CONTEXT(cuMemHostGetDevicePointer(void** out, void* p, unsigned), Set(out, p))
ANYWHERE(cuPointerGetAttributes(unsigned n, int* keys, void** values, uint64_t p), started ? Locate(n, keys, values, p) : kNotStarted)
IN_CONTEXT(cuPointerSetAttribute(const unsigned*, int key, uint64_t p), key != 6 || !Holds(Gpu(), p, 1) ? kInvalid : Find(p, 1).second.reserved ? kNotSupported : 0)
IN_CONTEXT(cuMemcpyHtoDAsync(void* dst, const void* src, size_t n, Handle), Copy(dst, src, n, dst, src))
IN_CONTEXT(cuMemcpy2DAsync(const uint64_t* rows), CopyRows(rows))
IN_CONTEXT(cuMemcpyDtoHAsync(void* dst, const void* src, size_t n, Handle), Copy(dst, src, n, src, dst))
IN_CONTEXT(cuMemcpyBatchAsync(char** dst, char** src, size_t* sizes, size_t n, int* how), CopyBatch(dst, src, sizes, n, how))
IN_CONTEXT(cuStreamCreateWithPriority(Handle* s, unsigned flags, int), flags == 1 ? Set(s, current + 8) : kInvalid)
IN_CONTEXT(cuStreamDestroy(Handle), 0)
IN_CONTEXT(cuStreamGetCtx(Handle s, Handle* ctx), Set(ctx, s <= 1 ? current : s - 8))
IN_CONTEXT(cuStreamGetId(Handle s, Handle* id), Set(id, s))
IN_CONTEXT(cuStreamQuery(Handle), 0)
IN_CONTEXT(cuStreamSynchronize(Handle), 0)
IN_CONTEXT(cuStreamWaitEvent(Handle, Handle, unsigned), 0)
IN_CONTEXT(cuStreamBatchMemOp(Handle, unsigned n, const Op* ops, unsigned), Store(n, ops))
ANYWHERE(cuThreadExchangeStreamCaptureMode(int*), 0)
IN_CONTEXT(cuStreamGetCaptureInfo(Handle, int* status), Set(status, capture != nullptr))
IN_CONTEXT(cuStreamBeginCapture(Handle, int mode), capture != nullptr || mode != 2 ? kInvalid : Set(&capture, new Graph))
IN_CONTEXT(cuStreamEndCapture(Handle, Graph** g), capture == nullptr ? kInvalid : (*g = capture, Set(&capture, nullptr)))
IN_CONTEXT(cuGraphInstantiateWithFlags(Graph** exec, Graph* g, uint64_t), Set(exec, new Graph(*g)))
IN_CONTEXT(cuGraphLaunch(Graph* exec, Handle), Replay(*exec))
IN_CONTEXT(cuGraphDestroy(Graph* g), (delete g, 0))
IN_CONTEXT(cuGraphExecDestroy(Graph* exec), (delete exec, 0))
IN_CONTEXT(cuEventCreate(Handle* e, unsigned), Set(e, current + 16))
IN_CONTEXT(cuEventDestroy(Handle), 0)
IN_CONTEXT(cuEventRecord(Handle, Handle), 0)
IN_CONTEXT(cuEventQuery(Handle), 0)
IN_CONTEXT(cuEventElapsedTime(float* ms, Handle, Handle), Set(ms, 0.5f))
IN_CONTEXT(cuModuleLoadDataEx(void** m, const char* image, unsigned, int*, void**), Load(m, image))
IN_CONTEXT(cuModuleUnload(void* m), Free(m))
IN_CONTEXT(cuModuleGetFunctionCount(unsigned* n, Handle m), Set(n, Find(m, 1).second.size))
IN_CONTEXT(cuModuleEnumerateFunctions(Handle* f, unsigned n, Handle m), Functions(f, n, m))
IN_CONTEXT(cuFuncLoad(Handle), 0)
IN_CONTEXT(cuFuncGetName(const char** s, Handle f), Set(s, kKernelNames[KernelOf(f)]))
IN_CONTEXT(cuFuncGetParamInfo(Handle f, size_t i, size_t*, size_t* size), ParamSize(f, i, size))
IN_CONTEXT(cuFuncGetAttribute(int* v, int key, Handle), Set(v, key == 0 ? 1024 : key == 8 ? 48 << 10 : 0))
IN_CONTEXT(cuLaunchKernel(Handle f, unsigned grid, unsigned, unsigned, unsigned block, unsigned, unsigned, unsigned, Handle, void** args, void**),
           !Holds(Gpu(), f, 1) ? kInvalid : KernelOf(f) == kFill ? Fill(grid * block, args) : Offer(KernelOf(f), *static_cast<Work*>(args[0])))
// clang-format on

extern "C" int cuDriverGetVersion(int* version) {
  return Set(version, Setting("MOCK_CUDA_VERSION", 13000));
}

extern "C" int cuGetProcAddress_v2(const char* name, void** fn, int abi, uint64_t, int*) {
  if (abi > Setting("MOCK_CUDA_VERSION", 13000)) return kInvalid;
  char symbol[128];
  snprintf(symbol, sizeof symbol, "mock_%s", name);
  *fn = dlsym(RTLD_DEFAULT, symbol);
  if (*fn == nullptr) *fn = reinterpret_cast<void*>(Unsupported);
  return 0;
}
