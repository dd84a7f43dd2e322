// Lays a table of neighbors out in bands, taking its rows in the given order. A block takes a band,
// a warp 32 of its rows, and a lane one tap of those.
//
// Each band also gets the key of its turn in a convolution. Bands from one stretch of the input go
// together, so that their features stay in the L2 cache, and there those with most taps go first,
// so that the last blocks finish together.
#include "sparse/bands.cuh"

constexpr int kWarps = kBandRows / kWarpSize;

struct WarpMasks {
  uint32_t of_warp[kWarps];
};

struct Turn {
  int stretch_bits;  // Of the rows in a stretch.
  int cost_bits;
};

__global__ void __launch_bounds__(kBandRows)
    arrange_bands(const int* neighbors, const int* order, int* rows, int* masks, int* keys,
                  int count, BandLayout layout, Turn turn) {
  const int band = blockIdx.x, warp = threadIdx.x / kWarpSize;
  const int place = band * kBandRows + threadIdx.x;
  const int output = place < count ? order[place] : kNowhere;
  rows[layout.outputs(band) + threadIdx.x] = output;

  uint32_t* found = block_shared<WarpMasks>().of_warp;
  int cost = 0;
  for (int word = 0; word * kWordTaps < layout.taps; ++word) {
    const int tap = word * kWordTaps + lane_index();
    FourRows inputs[kWarpSize / 4];
    int in_all = kNowhere;
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      const int64_t row = __shfl_sync(kWholeWarp, output, i);
      const bool exists = row != kNowhere && tap < layout.taps;
      in_all &= inputs[i / 4].values[i % 4] =
          exists ? neighbors[row * layout.taps + tap] : kNowhere;
    }
    const uint32_t own = __ballot_sync(kWholeWarp, in_all != kNowhere);
    if (lane_index() == 0) found[warp] = own;
    __syncthreads();
    uint32_t used = 0;
#pragma unroll
    for (int slab = 0; slab < kBandSlabs; ++slab) {
      const uint32_t mask = found[2 * slab] | found[2 * slab + 1];
      if (threadIdx.x == slab) masks[layout.masks(band, word) + slab] = mask;
      used |= mask;
    }
    cost += __popc(used);
    if (used >> lane_index() & 1) {
      auto* to = (FourRows*)(rows + layout.rows(band, tap) + warp * kWarpSize);
#pragma unroll
      for (int i = 0; i < kWarpSize / 4; ++i) to[i] = inputs[i];
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) {
    const int middle = order[min(place + kBandRows / 2, count - 1)];
    const int saved = ((layout.taps - cost) << turn.cost_bits) / (layout.taps + 1);
    keys[band] = middle >> turn.stretch_bits << turn.cost_bits | saved;
  }
}
