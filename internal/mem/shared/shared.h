// The words that the C library reads and writes without calling Go. Package shared has their Go
// mirrors, and fails to compile if one drifts. Accesses are atomic, but for side, which only the
// thread that runs a round uses.
#ifndef WARPRAIL_SHARED_H_
#define WARPRAIL_SHARED_H_

#include <stdint.h>

// A PE's proxy, as a caller that stores to a mapped peer or fills the host queue must see it.
typedef struct {
  uint32_t has_error;   // an asynchronous error sticks to the PE, or the proxy has stopped
  uint32_t asleep;      // the proxy sleeps, and will not look at the host queue soon
  int64_t proxied;      // operations on their way to mapped peers, which a store could overtake
  uint64_t extents[2];  // the present sizes of the host heap and the device heap
  uint32_t packing;     // calls come in a burst, so the next would not be sent at once either
  uint32_t padding;
} wr_proxy_state;

// How far a team's sync rounds have come on this PE.
typedef struct {
  uint64_t finished;   // the number of the last round; one that completes adds 1, and flips side
  uint64_t side;       // which of a stage's two mailboxes takes the next sync message
  uint32_t slow_path;  // once this is set, only Go may run a round
  uint32_t padding;
  uint64_t* mirror;  // where kernels read `finished`, or null
} wr_sync_rounds;

// The start of a PE's control block, which every PE that maps it can reach.
typedef struct {
  uint32_t closed;        // the owner has closed
  uint32_t parked;        // a caller of the owner sleeps until the doorbell rings
  uint32_t fences_peers;  // the owner fences its peers' threads as it parks
  uint32_t padding[29];
} wr_control_state;

#endif  // WARPRAIL_SHARED_H_
