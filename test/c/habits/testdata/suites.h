// What main.cc chooses from. Each starts with an open PE, unless it says otherwise.
#pragma once

#include "job.h"

// Runs the fixed cases from that number on. PE 0 prints each one's number as it begins.
void run_cases(size_t first);

// Runs the interleavings of that many seeds, from `seed` up.
void run_interleavings(uint64_t seed, uint64_t count);

// PE 0 waits for what never comes, in a "kernel", on a "stream" or on the "host", while one of its
// threads is blocked in CUDA. The timeout must end the job. A PE that gets further prints "went
// on".
void run_timeout(const std::string& waiter);

// Opens the PE itself, and prints the MiB of GPU memory that each PE took beyond its device heap.
void run_footprint();
