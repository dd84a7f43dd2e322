// What pooling and its gradients share. A thread owns a vector of channels of one output.
#pragma once
#include "common/vectors.cuh"
#include "sparse/maps/tiled_map.cuh"

enum Pooling { kMean, kMax, kMaxWithZero };

// One output's row of a tiled map.
struct MapRow {
  const int *rows, *masks;
  MapLayout layout;
  int map_tile, place;

  __device__ int64_t output() const { return rows[layout.outputs(map_tile) + place]; }

  template <class Visit>
  __device__ void for_inputs(Visit visit) const {
    for (int word = 0; word * kWordTaps < layout.taps; ++word)
      for (uint32_t left = masks[layout.mask(map_tile, word, place)]; left; left &= left - 1) {
        const int64_t input =
            rows[layout.rows(map_tile, word * kWordTaps + __ffs(left) - 1) + place];
        if (input != kNowhere) visit(input);
      }
  }
};

// Calls visit(map row, first channel) for each kLength channels of each output.
template <int kLength, class Visit>
__device__ inline void for_map_rows(const int* rows, const int* masks, const int* tile_order,
                                    int outputs, int channels, MapLayout layout, Visit visit) {
  const int64_t places = int64_t(ceil_div(outputs, kMapTileRows)) * kMapTileRows;
  for (const int64_t item : grid_stride(places * (channels / kLength))) {
    Unravel index{item};
    const int channel = index.next(channels / kLength) * kLength, place = index.next(kMapTileRows);
    const MapRow map_row{rows, masks, layout, tile_order[index.rest], place};
    if (map_row.output() != kNowhere) visit(map_row, channel);
  }
}
