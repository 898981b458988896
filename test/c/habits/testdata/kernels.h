// Launches of the program's kernels. They are loaded lazily.
#pragma once

#include "job.h"

// A signal word in the device heap, and the value that it is set to.
struct Signal {
  uint64_t* word;
  uint64_t value;
};

// The arguments of a put, a get or a copy.
struct Move {
  uint64_t* to;
  const uint64_t* from;
  size_t words;
};

void launch_fill(uint64_t* to, size_t words, uint64_t round, cudaStream_t stream);

// Puts to the peer, with the signal.
void launch_send(Move put, Signal signal, cudaStream_t stream);

// These first wait for the signal. Then they copy within this PE, put to the peer or get from it.
void launch_await_and_copy(Signal signal, Move copy, cudaStream_t stream);
void launch_await_and_put(Signal signal, Move put, cudaStream_t stream);
void launch_await_and_get(Signal signal, Move get, cudaStream_t stream);

// Waits for the signal, and then sets the same signal on the peer.
void launch_relay(Signal signal, cudaStream_t stream);

// As launch_await_and_copy, with as many threads as the GPU can hold.
void launch_on_all_sms(Signal signal, Move copy, cudaStream_t stream);

// Pinned words by which the host holds a kernel.
struct Gate {
  volatile int entered, open;
};

// Runs until the gate is open, or for that many milliseconds.
void launch_gated(Gate* gate, int milliseconds, cudaStream_t stream);

// Launches an empty kernel that has not been loaded yet. After 256 calls they repeat.
void launch_unloaded(cudaStream_t stream);
