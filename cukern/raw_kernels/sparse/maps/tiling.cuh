// Writes a tiled map, taking its rows in a given order, or as they come if that is null. A block
// takes one map tile, and gathers 32 of its taps at a time in shared memory.
//
// Each map tile also gets a sort key for the order in which convolutions take them. Tiles from one
// stretch of the input go together, so that their features stay in the L2 cache. Within a stretch,
// those with the most taps go first, so that the last blocks finish together.
#pragma once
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

// read_word(word, output, shared) fills `shared` for that word's taps. Each thread has one output,
// or kNowhere.
template <class ReadWord>
__device__ inline void write_map_tile(const int* order, int* rows, int* masks, int* keys, int count,
                                      MapLayout layout, OrderKey key, ReadWord read_word) {
  const int map_tile = blockIdx.x, place = map_tile * kMapTileRows + threadIdx.x;
  if (map_tile * kMapTileRows >= count) return;
  const int output = place >= count ? kNowhere : order ? order[place] : place;
  rows[layout.outputs(map_tile) + threadIdx.x] = output;

  Transposed& shared = block_shared<Transposed>();
  int cost = 0;
  for (int word = 0; word * kWordTaps < layout.taps; ++word) {
    read_word(word, output, shared);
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
