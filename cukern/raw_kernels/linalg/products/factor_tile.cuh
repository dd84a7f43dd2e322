// A tile of a packed float32 factor: [K chunk][high or low][row], and then its RowScales. Unlike a
// Panel it has no scale for each k, which would make a member's bits depend on the rest of its
// stack.
#pragma once
#include "common/split.cuh"

// Offsets and sizes count Vec8s.
struct FactorTile {
  int rows;
  int k_chunks;

  __device__ constexpr int scales() const { return 2 * k_chunks * rows; }
  __device__ constexpr int size() const { return scales() + rows / 4; }
  __device__ Operand chunk(int first, int k_chunk) const {
    return {first + 2 * k_chunk * rows, rows};
  }
};
