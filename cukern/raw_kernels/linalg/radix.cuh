// One pass of a stable radix sort. A block takes a contiguous range of the items, and a warp a
// contiguous range of the block's. Each thread maintains the counts of one digit.
#pragma once
#include "common/base.cuh"

constexpr int kDigits = 512;
constexpr int kSortWarps = kDigits / kWarpSize;

struct Pass {
  int items;
  int shift;
  int per_warp = ceil_div<int>(items, gridDim.x* kDigits) * kWarpSize;

  __device__ int digit(int key) const { return key >> shift & (kDigits - 1); }
  __device__ int first() const {
    return (blockIdx.x * kSortWarps + threadIdx.x / kWarpSize) * per_warp;
  }
  __device__ int end() const { return min(first() + per_warp, items); }

  // Adds the digits of this warp's items to a histogram. Their loads are in flight together.
  __device__ void tally(const int* keys, int* counts) const {
    constexpr int kBatch = 16;
    for (int at = first() + lane_index(); at < end(); at += kBatch * kWarpSize) {
      int batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        batch[i] = at + i * kWarpSize < end() ? keys[at + i * kWarpSize] : 0;
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        if (at + i * kWarpSize < end()) atomicAdd(counts + digit(batch[i]), 1);
    }
  }
};

struct Histogram {
  int counts[kDigits];
};
