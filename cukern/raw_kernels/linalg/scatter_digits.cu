// The second half of a radix sort's pass: each key and its value go after all those with a lower
// digit, and the earlier ones with the same. With no `values`, an item's value is its position.
#include "common/reduce.cuh"
#include "linalg/radix.cuh"

struct Histograms {
  Histogram of_warp[kSortWarps];
};

// Turns each warp's counts into the places where its items start.
__device__ inline void find_starts(const int* counts, Histograms& shared) {
  Histogram* histograms = shared.of_warp;
  int before = 0, after = 0;
#pragma unroll 16
  for (int block = 0; block < gridDim.x; ++block) {
    const int count = counts[block * kDigits + threadIdx.x];
    before += block < blockIdx.x ? count : 0, after += block < blockIdx.x ? 0 : count;
  }
  int start = scan_block(before + after).before + before;
#pragma unroll
  for (int warp = 0; warp < kSortWarps; ++warp) {
    const int count = histograms[warp].counts[threadIdx.x];
    histograms[warp].counts[threadIdx.x] = start;
    start += count;
  }
}

__global__ void __launch_bounds__(kDigits)
    scatter_digits(const int* keys, const int* values, const int* counts, int* new_keys,
                   int* new_values, int items, int shift) {
  const Pass pass{items, shift};
  Histograms& shared = block_shared<Histograms>();
  int* next = shared.of_warp[threadIdx.x / kWarpSize].counts;
  for (int digit = lane_index(); digit < kDigits; digit += kWarpSize) next[digit] = 0;
  __syncwarp();
  pass.tally(keys, next);
  __syncthreads();
  find_starts(counts, shared);
  __syncthreads();

  constexpr int kRounds = 4;
  for (int first = pass.first(); first < pass.end(); first += kRounds * kWarpSize) {
    int key[kRounds], value[kRounds];
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      const int at = min(first + i * kWarpSize + lane_index(), pass.end() - 1);
      key[i] = keys[at], value[i] = values ? values[at] : at;
    }
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      const bool exists = first + i * kWarpSize + lane_index() < pass.end();
      const int digit = pass.digit(key[i]);
      const uint32_t peers = __match_any_sync(kWholeWarp, exists ? digit : kDigits);
      const int place = next[digit] + __popc(peers & ((1u << lane_index()) - 1));
      __syncwarp();
      if (exists) {
        if (peers >> lane_index() == 1) next[digit] = place + 1;
        new_values[place] = value[i];
        if (new_keys) new_keys[place] = key[i];
      }
      __syncwarp();
    }
  }
}
