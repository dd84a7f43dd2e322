// Converts a table of neighbors into a tiled map. If the table is null, each row reads itself.
#include "sparse/maps/tiling.cuh"

// A warp reads its threads' rows, with a tap in each lane.
template <bool kIsIdentity>
__device__ inline void read_word(const int* neighbors, int taps, int word, int output,
                                 Transposed& shared) {
  const int tap = word * kWordTaps + lane_index(), warp = threadIdx.x / kWarpSize;
  FourRows inputs[kWarpSize / 4];
  int in_all = kNowhere;
#pragma unroll
  for (int i = 0; i < kWarpSize; ++i) {
    const uint32_t row = __shfl_sync(kWholeWarp, output, i);
    const bool exists = int(row) != kNowhere && tap < taps;
    in_all &= inputs[i / 4].values[i % 4] = !exists ? kNowhere
                                            : kIsIdentity
                                                ? row
                                                : (neighbors + tap)[uint64_t(row) * uint32_t(taps)];
  }
#pragma unroll
  for (int i = 0; i < kWarpSize / 4; ++i)
    shared.of_tap[lane_index()][warp * kWarpSize / 4 + i] = inputs[i];
  const uint32_t mask = __ballot_sync(kWholeWarp, in_all != kNowhere);
  if (lane_index() == 0) shared.warp_masks[warp] = mask;
}

__global__ void __launch_bounds__(kMapTileRows)
    tile_table(const int* neighbors, const int* order, int* rows, int* masks, int* keys, int count,
               MapLayout layout, OrderKey key) {
  write_map_tile(order, rows, masks, keys, count, layout, key,
                 [&](int word, int output, Transposed& shared) {
                   neighbors ? read_word<false>(neighbors, layout.taps, word, output, shared)
                             : read_word<true>(neighbors, layout.taps, word, output, shared);
                 });
}
