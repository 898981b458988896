// Transfers of kernels and streams, in rounds whose every word is checked.
#pragma once

#include <vector>

#include "job.h"

// What the waiting PE has pending. Its work ends only once the other PE has made its own call.
enum Verb {
  kKernelReceives,   // the other PE's kernel puts, with a signal
  kStreamReceives,   // the other PE's stream does
  kFullGPUReceives,  // the other PE's host does
  kKernelPuts,       // these four begin when the other PE's host signals
  kKernelGets,
  kStreamPuts,
  kStreamGets,
  kStreamReduces,  // these three are collectives, on the world
  kStreamGathers,
  kStreamBroadcasts,  // from the other PE
  kVerbs
};

// Where the local end of a put or get is, or a collective's operands.
enum Memory { kHeap, kUnregistered, kRegistered, kMemories };

constexpr int kSlots = 6;                // transfers in a round
constexpr size_t kMaxWords = 96 * 1024;  // more than one fragment

struct Transfer {
  Verb verb;
  Memory memory;
  int waiter;
  size_t words;  // an even number
  cudaStream_t stream;

  bool collective() const { return verb >= kStreamReduces; }
  std::string name() const;
};

// Allocates the buffers. It is collective.
void prepare_traffic();

// Both PEs make the same round, and call its methods in order.
class Round {
 public:
  // Gives the sources a new pattern, and clears the destinations.
  explicit Round(std::vector<Transfer> transfers);
  // Makes this PE's calls for one transfer, and does not wait for the other PE.
  void issue(size_t slot) const;
  // Waits for both PEs' work, and checks this PE's destinations.
  void verify() const;

 private:
  void issue_as_waiter(size_t slot) const;
  void issue_as_other(size_t slot) const;
  void issue_collective(size_t slot) const;
  void verify(size_t slot) const;
  uint64_t expected(size_t slot, size_t i) const;

  std::vector<Transfer> transfers_;
  uint64_t number_;
};
