// A neighbor map as convolutions read it: the outputs are sorted by their pattern of taps, and cut
// into map tiles of 256.
//
//   rows   [map tile][taps + 1][kMapTileRows]  The input that each output reads through each tap,
//                                              or kNowhere, and last the outputs themselves. A tap
//                                              that no row of the tile uses is left unwritten.
//   masks  [map tile][word][atom]              A bit for each tap that one of 64 rows uses.
#pragma once
#include "common/numbers.cuh"

constexpr int kMapTileRows = 256;
constexpr int kMapTileAtoms = 4;
constexpr int kWordTaps = 32;

using FourRows = Vector<int, 4>;

struct MapLayout {
  int taps;

  __device__ int64_t rows(int64_t map_tile, int tap) const {
    return (map_tile * (taps + 1) + tap) * kMapTileRows;
  }
  __device__ int64_t outputs(int64_t map_tile) const { return rows(map_tile, taps); }
  __device__ int64_t masks(int64_t map_tile, int word) const {
    return (map_tile * ceil_div(taps, kWordTaps) + word) * kMapTileAtoms;
  }
  // The index of the mask that covers row `place` of a map tile.
  __device__ int64_t mask(int64_t map_tile, int word, int place) const {
    return masks(map_tile, word) + place / (kMapTileRows / kMapTileAtoms);
  }
};

// The shape of a sparse convolution. Channels and filters are those of one group.
struct Layer {
  int groups;
  int channels;
  int filters;
};
