// What all files of the program share: checks, the data's pattern, and a job of 2 PEs on GPU 0.
#pragma once

#include <cuda_runtime.h>
#include <stdint.h>

#include <string>

#define CHECK(...) ((__VA_ARGS__) ? (void)0 : fail(__FILE__, __LINE__, #__VA_ARGS__ " is false"))
#define CUDA(...) check_cuda(__FILE__, __LINE__, (__VA_ARGS__))

// Names the case that is being watched, and ends the process.
[[noreturn]] void fail(const char* file, int line, const std::string& why);
void check_cuda(const char* file, int line, cudaError_t status);

// Word i of what a PE sends in a round. It is never 0.
__host__ __device__ inline uint64_t pattern(uint64_t round, int pe, uint64_t i) {
  return ((round << 32 | uint64_t(pe) << 31 | i) + 1) * 0x9e3779b97f4a7c15;
}

// Fails unless the next call of watch comes within that many seconds.
void watch(const std::string& name, int seconds = 4);

// Waits for the other process without warprail, by files in the folder HABITS_FOLDER.
void meet(const std::string& name);

// Makes the primary context, and then waits until the other process has its own.
void start_cuda();

// Opens the PE, and sets `me` and `peer`.
void start_pe();
extern int me, peer;

// Tells the peer that this PE is about to block in CUDA.
void announce_block();
// Waits for the peer's next announcement, and then for as long as the peer needs to block.
void await_block(int microseconds = 3000);
