// Reductions over lanes and blocks. Their order is fixed, and every thread gets the same bits.
#pragma once
#include "common/base.cuh"

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Min {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return b < a ? b : a;
  }
};

struct Max {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

// The mask of the aligned group of kLanes lanes that this thread belongs to.
template <int kLanes>
__device__ inline uint32_t lane_group() {
  return kWholeWarp >> (kWarpSize - kLanes) << (lane_index() / kLanes * kLanes);
}

// Reduces within each aligned group of kLanes lanes. All of `present` must call it together.
template <int kLanes = kWarpSize, class T, class Combine>
__device__ inline T reduce_lanes(T value, Combine combine,
                                 uint32_t present = lane_group<kLanes>()) {
#pragma unroll
  for (int step = 1; step < kLanes; step *= 2)
    value = combine(value, __shfl_xor_sync(present, value, step));
  return value;
}

__device__ inline int sum_warp(int value) {
#if CUKERN_LEVEL >= 80
  return __reduce_add_sync(kWholeWarp, value);
#else
  return reduce_lanes(value, Sum{});
#endif
}

__device__ inline int max_warp(int value) {
#if CUKERN_LEVEL == 75
  return reduce_lanes(value, Max{});
#else
  return __reduce_max_sync(kWholeWarp, value);
#endif
}

__device__ inline uint32_t or_warp(uint32_t bits) {
#if CUKERN_LEVEL >= 80
  return __reduce_or_sync(kWholeWarp, bits);
#else
  return reduce_lanes(bits, [](uint32_t a, uint32_t b) { return a | b; });
#endif
}

template <class T>
struct WarpResults {
  T values[kWarpSize];
};

template <class T, class Combine>
__device__ inline T reduce_block(T value, Combine combine) {
  T* results = block_shared<WarpResults<T>>().values;
  value = reduce_lanes(value, combine);
  if (lane_index() == 0) results[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = results[0];
  for (int warp = 1; warp < blockDim.x / kWarpSize; ++warp) value = combine(value, results[warp]);
  __syncthreads();
  return value;
}

struct Scanned {
  int before, total;
};

// The sum of `value` over this lane and the earlier ones.
__device__ inline int running_sum(int value) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const int earlier = __shfl_sync(kWholeWarp, value, lane_index() - step);
    if (lane_index() >= step) value += earlier;
  }
  return value;
}

// An exclusive scan: the sum of `value` over the earlier lanes of the warp, and over all of them.
__device__ inline Scanned scan_warp(int value) {
  const int sum = running_sum(value);
  return {sum - value, __shfl_sync(kWholeWarp, sum, kWarpSize - 1)};
}

// The same over the threads of the block.
__device__ inline Scanned scan_block(int value) {
  int* totals = block_shared<WarpResults<int>>().values;
  const int sum = running_sum(value);
  if (lane_index() == kWarpSize - 1) totals[threadIdx.x / kWarpSize] = sum;
  __syncthreads();
  Scanned result{sum - value, 0};
  for (int warp = 0; warp < blockDim.x / kWarpSize; ++warp) {
    if (warp < threadIdx.x / kWarpSize) result.before += totals[warp];
    result.total += totals[warp];
  }
  __syncthreads();
  return result;
}
