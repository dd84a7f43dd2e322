// One pass of a stable radix sort. A block takes a consecutive share of the items, a warp a
// consecutive share of the block's, and a thread keeps the books of one digit.
#pragma once
#include "common/base.cuh"

constexpr int kDigits = 512;
constexpr int kSortWarps = kDigits / kWarpSize;

struct Pass {
  int items;
  int per_warp;  // A multiple of kWarpSize.
  int shift;

  __device__ int digit(int key) const { return key >> shift & (kDigits - 1); }
  __device__ int first() const {
    return (blockIdx.x * kSortWarps + threadIdx.x / kWarpSize) * per_warp;
  }
  __device__ int end() const { return min(first() + per_warp, items); }

  // Adds the digits of this warp's items to a histogram.
  __device__ void tally(const int* keys, int* counts) const {
#pragma unroll 8
    for (int at = first() + lane_index(); at < end(); at += kWarpSize)
      atomicAdd(counts + digit(keys[at]), 1);
  }
};

struct Histogram {
  int counts[kDigits];
};
