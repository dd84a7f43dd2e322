// Which rows each candidate for a center may bring closer, as a bit for each pair.
//
// The bits are in tiles, and a block takes whole tiles, or a share of one if they are few.
// Neighboring rows are often flagged together, so rows are dealt out to the tiles in small groups,
// which gives each block about as many.
#pragma once
#include "common/base.cuh"

// A warp reads the flags of a tile at once, with a word in each lane.
constexpr int kFlagTile = 32 * kWarpSize;
constexpr int kDealtRows = 4;

// `words` is [candidate][tile][lane]. If it is null, every pair counts as flagged. Rows are dealt
// among 2^`spread` tiles until those are full, and `tiles` is a multiple of that.
struct Flags {
  uint32_t* words;
  int n_rows;
  int tiles;
  int spread;
  int sharers;  // So many blocks, a power of two, divide the words of a tile.

  // A row's bit among those of one candidate.
  __device__ uint32_t bit_of(uint32_t row) const {
    const uint32_t round = row / kDealtRows >> spread, rounds = kFlagTile / kDealtRows;
    const uint32_t tile = (round / rounds << spread) + (row / kDealtRows & (1 << spread) - 1);
    return tile * kFlagTile + round % rounds * kDealtRows + row % kDealtRows;
  }

  __device__ uint32_t row_of(uint32_t tile, uint32_t bit) const {
    const uint32_t round = (tile >> spread) * (kFlagTile / kDealtRows) + bit / kDealtRows;
    return ((round << spread) + (tile & (1 << spread) - 1)) * kDealtRows + bit % kDealtRows;
  }

  __device__ uint32_t* word(int candidate, uint32_t index) const {
    return words + uint64_t(uint32_t(candidate)) * uint32_t(tiles * kWarpSize) + index;
  }

  // This lane's word of a tile, if it is this block's.
  __device__ uint32_t read(int candidate, int tile) const {
    if (tile >= tiles || (lane_index() ^ blockIdx.x) & sharers - 1) return 0;
    return words ? *word(candidate, tile * kWarpSize + lane_index()) : ~0u;
  }
};
