// A stand-in for libgdrapi, over "device memory" that is host memory. It is as strict as the real
// library may be:
//  - Only whole 64 KiB pages of existing memory can be mapped, and each pin only once.
//  - Teardown goes unmap, unpin, close, and only then may the memory be freed.
//  - Writes stay unseen until the next read through the same mapping.
//  - A copy keeps words whole only if it is one aligned word or whole 8-byte words, and a read
//  takes
//    them from the last to the first.
#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace {

constexpr uint64_t kPage = 64 << 10;

struct Pin {
  void* connection;
  uint64_t address;
  size_t length;
  size_t mapped = 0;
  std::vector<std::pair<char*, std::string>> unseen = {};
};

std::mutex mutex;
using Lock = std::lock_guard<std::mutex>;
std::set<void*> connections;
std::map<unsigned long, Pin> pins;
unsigned long serial;
std::string misuse;
enum { kWrites, kReads, kBytesRead, kNoModule, kNoRoom, kNumbers };
uint64_t numbers[kNumbers];

int refuse(const char* why) {
  if (misuse.empty()) misuse = why;
  return EINVAL;
}

bool exists(uint64_t address, size_t length) {
  return msync(reinterpret_cast<void*>(address), length, MS_ASYNC) == 0;
}

Pin* find(void* connection, unsigned long id) {
  const auto at = pins.find(id);
  return at != pins.end() && at->second.connection == connection ? &at->second : nullptr;
}

// Returns the mapping that holds a range.
Pin* holder(unsigned long id, const void* start, size_t n) {
  const auto at = pins.find(id);
  if (at == pins.end()) return nullptr;
  const uint64_t offset = reinterpret_cast<uint64_t>(start) - at->second.address;
  return offset < at->second.mapped && n <= at->second.mapped - offset ? &at->second : nullptr;
}

// Calls each with a zero of the type in which a range is copied.
template <class Each>
void in_words(const void* start, size_t n, Each each) {
  const uint64_t both = reinterpret_cast<uint64_t>(start) | n;
  if (both % 8 == 0) return each(uint64_t{});
  if (n == 4 && both % 4 == 0) return each(uint32_t{});
  if (n == 2 && both % 2 == 0) return each(uint16_t{});
  each(uint8_t{});
}

void land(Pin& pin) {
  for (const auto& write : pin.unseen) {
    in_words(write.first, write.second.size(), [&](auto word) {
      for (size_t i = 0; i < write.second.size(); i += sizeof word) {
        memcpy(&word, &write.second[i], sizeof word);
        __atomic_store_n(reinterpret_cast<decltype(word)*>(write.first + i), word,
                         __ATOMIC_RELEASE);
      }
    });
  }
  pin.unseen.clear();
}

}  // namespace

extern "C" {

struct Handle {
  unsigned long id;
};

struct Info {
  uint64_t address, length;
  uint32_t page;
  uint64_t cycles;
  uint32_t cycles_per_ms, flags, kind;
};

void gdr_runtime_get_version(int* major, int* minor) { *major = 2, *minor = 5; }

void* gdr_open() {
  Lock lock(mutex);
  if (numbers[kNoModule]) return nullptr;
  return *connections.insert(reinterpret_cast<void*>(++serial * 4096 + (1ul << 60))).first;
}

int gdr_close(void* connection) {
  Lock lock(mutex);
  for (const auto& pin : pins) {
    if (pin.second.connection == connection) return refuse("gdr_close before gdr_unpin_buffer");
  }
  return connections.erase(connection) ? 0 : refuse("gdr_close of what is not open");
}

int gdr_pin_buffer(void* connection, unsigned long address, size_t length, uint64_t token,
                   uint32_t space, Handle* handle) {
  Lock lock(mutex);
  if (!connections.count(connection) || length == 0 || token != 0 || space != 0) {
    return refuse("gdr_pin_buffer with bad arguments");
  }
  if (numbers[kNoRoom]) return ENOMEM;
  const uint64_t first = address & -kPage;
  if (!exists(first, (address + length - first + kPage - 1) & -kPage)) return EINVAL;
  pins.emplace(handle->id = ++serial, Pin{connection, address, length});
  return 0;
}

int gdr_unpin_buffer(void* connection, Handle handle) {
  Lock lock(mutex);
  const Pin* pin = find(connection, handle.id);
  if (!pin || pin->mapped) return refuse("gdr_unpin_buffer of what is mapped, or not pinned");
  pins.erase(handle.id);
  return 0;
}

int gdr_get_info_v2(void* connection, Handle handle, Info* info) {
  Lock lock(mutex);
  const Pin* pin = find(connection, handle.id);
  if (!pin) return refuse("gdr_get_info_v2 of what is not pinned");
  const uint64_t first = pin->address & -kPage;
  const uint64_t length = (pin->address + pin->length - first + kPage - 1) & -kPage;
  *info = {first, length, kPage, 0, 0, pin->mapped ? 3u : 0u, pin->mapped ? 1u : 0u};
  return 0;
}

int gdr_get_info(void*, Handle, void*) {
  Lock lock(mutex);
  return refuse("the obsolete gdr_get_info was called");
}

int gdr_map(void* connection, Handle handle, void** pages, size_t length) {
  Lock lock(mutex);
  Pin* pin = find(connection, handle.id);
  if (!pin || pin->mapped) return refuse("gdr_map of what is mapped, or not pinned");
  if (pin->address % kPage != 0 || length == 0 || length > pin->length) {
    return refuse("gdr_map of an unaligned pin, or beyond it");
  }
  pin->mapped = length;
  *pages = reinterpret_cast<void*>(pin->address);
  return 0;
}

int gdr_unmap(void* connection, Handle handle, void* pages, size_t length) {
  Lock lock(mutex);
  Pin* pin = find(connection, handle.id);
  if (!pin || pin != holder(handle.id, pages, length) || length != pin->mapped) {
    return refuse("gdr_unmap of something other than a whole mapping");
  }
  if (!exists(pin->address, length)) return refuse("device memory was freed while mapped");
  land(*pin);
  pin->mapped = 0;
  return 0;
}

int gdr_copy_to_mapping(Handle handle, void* dst, const void* src, size_t n) {
  Lock lock(mutex);
  Pin* pin = holder(handle.id, dst, n);
  if (!pin) return refuse("gdr_copy_to_mapping outside the mapping");
  ++numbers[kWrites];
  pin->unseen.emplace_back(static_cast<char*>(dst), std::string(static_cast<const char*>(src), n));
  return 0;
}

int gdr_copy_from_mapping(Handle handle, void* dst, const void* src, size_t n) {
  Lock lock(mutex);
  Pin* pin = holder(handle.id, src, n);
  if (!pin) return refuse("gdr_copy_from_mapping outside the mapping");
  ++numbers[kReads];
  numbers[kBytesRead] += n;
  land(*pin);
  in_words(src, n, [&](auto word) {
    for (size_t i = n / sizeof word; i-- > 0;) {
      word = __atomic_load_n(static_cast<const decltype(word)*>(src) + i, __ATOMIC_ACQUIRE);
      memcpy(static_cast<char*>(dst) + i * sizeof word, &word, sizeof word);
    }
  });
  return 0;
}

// Adds to one of the numbers, and returns the sum.
uint64_t standin_add(int which, uint64_t n) {
  Lock lock(mutex);
  return numbers[which] += n;
}

// Returns the first broken rule, or what is still open, or nothing.
const char* standin_violations() {
  Lock lock(mutex);
  if (!misuse.empty()) return misuse.c_str();
  return connections.empty() ? "" : "a connection was left open";
}
}
