// Lays a table of neighbors out in bands, taking its rows in the given order. A block takes a band,
// and transposes 32 taps of it at a time.
//
// Each band also gets the key of its turn in a convolution. Bands from one stretch of the input go
// together, so that their features stay in the L2 cache, and there those with most taps go first,
// so that the last blocks finish together.
#include "sparse/maps/tiled_map.cuh"

constexpr int kWarps = kBandRows / kWarpSize;

struct Transposed {
  FourRows of_tap[kWordTaps][kBandRows / 4 + 1];  // The extra spreads taps over the banks.
  uint32_t warp_masks[kWarps];
};

struct Turn {
  int stretch_bits;  // Of the rows in a stretch.
  int cost_bits;
  // If they are not to be sorted, the keys are the bands from last to first, which is roughly from
  // most taps to fewest.
  bool is_sorted;
};

// A warp reads its threads' rows, with a tap in each lane.
__device__ inline void read_word(const int* neighbors, int taps, int word, int output,
                                 Transposed& shared) {
  const int tap = word * kWordTaps + lane_index(), warp = threadIdx.x / kWarpSize;
  FourRows inputs[kWarpSize / 4];
  int in_all = kNowhere;
#pragma unroll
  for (int i = 0; i < kWarpSize; ++i) {
    const uint32_t row = __shfl_sync(kWholeWarp, output, i);
    const bool exists = int(row) != kNowhere && tap < taps;
    in_all &= inputs[i / 4].values[i % 4] =
        exists ? (neighbors + tap)[uint64_t(row) * uint32_t(taps)] : kNowhere;
  }
#pragma unroll
  for (int i = 0; i < kWarpSize / 4; ++i)
    shared.of_tap[lane_index()][warp * kWarpSize / 4 + i] = inputs[i];
  const uint32_t mask = __ballot_sync(kWholeWarp, in_all != kNowhere);
  if (lane_index() == 0) shared.warp_masks[warp] = mask;
}

__global__ void __launch_bounds__(kBandRows)
    arrange_bands(const int* neighbors, const int* order, int* rows, int* masks, int* keys,
                  int count, BandLayout layout, Turn turn) {
  const int band = blockIdx.x, place = band * kBandRows + threadIdx.x;
  if (band * kBandRows >= count) return;
  const int output = place < count ? order[place] : kNowhere;
  rows[layout.outputs(band) + threadIdx.x] = output;

  Transposed& shared = block_shared<Transposed>();
  int cost = 0;
  for (int word = 0; word * kWordTaps < layout.taps; ++word) {
    read_word(neighbors, layout.taps, word, output, shared);
    __syncthreads();
    uint32_t used = 0;
#pragma unroll
    for (int slab = 0; slab < kBandSlabs; ++slab) {
      const uint32_t mask = shared.warp_masks[2 * slab] | shared.warp_masks[2 * slab + 1];
      if (threadIdx.x == slab) masks[layout.masks(band, word) + slab] = mask;
      used |= mask;
    }
    cost += __popc(used);
    const int four = threadIdx.x % (kBandRows / 4);
#pragma unroll
    for (int tap = threadIdx.x / (kBandRows / 4); tap < kWordTaps; tap += 4)
      if (used >> tap & 1)
        ((FourRows*)(rows + layout.rows(band, word * kWordTaps + tap)))[four] =
            shared.of_tap[tap][four];
    __syncthreads();
  }
  if (threadIdx.x == kBandRows / 2) {
    const int stretch = (output == kNowhere ? count - 1 : output) >> turn.stretch_bits;
    const int saved = ((layout.taps - cost) << turn.cost_bits) / (layout.taps + 1);
    keys[band] =
        turn.is_sorted ? stretch << turn.cost_bits | saved : (count - 1) / kBandRows - band;
  }
}
