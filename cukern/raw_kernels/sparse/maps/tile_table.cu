// Converts a table of neighbors into a tiled map, taking its rows in the given order. A block takes
// one map tile, and transposes 32 of its taps at a time.
//
// Each map tile also gets a sort key for the order in which convolutions take them. Tiles from one
// stretch of the input go together, so that their features stay in the L2 cache. Within a stretch,
// those with the most taps go first, so that the last blocks finish together.
#include "sparse/maps/tiled_map.cuh"

constexpr int kWarps = kMapTileRows / kWarpSize;

struct Transposed {
  FourRows of_tap[kWordTaps][kMapTileRows / 4 + 1];  // Padded against bank conflicts.
  uint32_t warp_masks[kWarps];
};

struct OrderKey {
  int stretch_bits;  // log2 of the rows in a stretch.
  int cost_bits;
  // If the keys will not be sorted, they are the order itself: the map tiles from last to first,
  // which is roughly from most taps to fewest.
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

__global__ void __launch_bounds__(kMapTileRows)
    tile_table(const int* neighbors, const int* order, int* rows, int* masks, int* keys, int count,
               MapLayout layout, OrderKey key) {
  const int map_tile = blockIdx.x, place = map_tile * kMapTileRows + threadIdx.x;
  if (map_tile * kMapTileRows >= count) return;
  const int output = place < count ? order[place] : kNowhere;
  rows[layout.outputs(map_tile) + threadIdx.x] = output;

  Transposed& shared = block_shared<Transposed>();
  int cost = 0;
  for (int word = 0; word * kWordTaps < layout.taps; ++word) {
    read_word(neighbors, layout.taps, word, output, shared);
    __syncthreads();
    uint32_t used = 0;
#pragma unroll
    for (int atom = 0; atom < kMapTileAtoms; ++atom) {
      const uint32_t mask = shared.warp_masks[2 * atom] | shared.warp_masks[2 * atom + 1];
      if (threadIdx.x == atom) masks[layout.masks(map_tile, word) + atom] = mask;
      used |= mask;
    }
    cost += __popc(used);
    const int four = threadIdx.x % (kMapTileRows / 4);
#pragma unroll
    for (int tap = threadIdx.x / (kMapTileRows / 4); tap < kWordTaps; tap += 4)
      if (used >> tap & 1)
        ((FourRows*)(rows + layout.rows(map_tile, word * kWordTaps + tap)))[four] =
            shared.of_tap[tap][four];
    __syncthreads();
  }
  if (threadIdx.x == kMapTileRows / 2) {
    const int stretch = (output == kNowhere ? count - 1 : output) >> key.stretch_bits;
    const int saved = ((layout.taps - cost) << key.cost_bits) / (layout.taps + 1);
    keys[map_tile] =
        key.is_sorted ? stretch << key.cost_bits | saved : (count - 1) / kMapTileRows - map_tile;
  }
}
