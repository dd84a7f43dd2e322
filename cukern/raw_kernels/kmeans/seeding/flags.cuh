// Which rows each candidate for a center may bring closer, as a bit for each pair.
#pragma once
#include "common/base.cuh"

// A warp reads the flags of so many rows at once, with a word in each lane.
constexpr int kFlagTile = 32 * kWarpSize;

// `words` is [candidate][word]. If it is null, every pair counts as flagged.
struct Flags {
  uint32_t* words;
  int n_rows;

  __device__ int tiles() const { return ceil_div(n_rows, kFlagTile); }
  __device__ uint32_t* word(int candidate, int row) const {
    return words + int64_t(candidate) * tiles() * kWarpSize + row / 32;
  }

  __device__ void set(int candidate, int row) const {
    atomicOr(word(candidate, row), 1u << row % 32);
  }

  // The flags of the 32 rows from `first` on.
  __device__ uint32_t read(int candidate, int first) const {
    if (words) return *word(candidate, first);
    return first >= n_rows ? 0 : ~0u >> max(first + 32 - n_rows, 0);
  }
};
