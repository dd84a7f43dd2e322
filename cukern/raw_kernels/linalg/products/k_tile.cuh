// A thread's part of one K tile of a dense matrix, which it loads straight into registers for the
// tensor cores. It has two neighboring rows, and one vector of each for every K step. The vectors
// of a quad make up the step.
#pragma once
#include "common/vectors.cuh"
#include "linalg/products/block_tile.cuh"

constexpr int kThreads = 256, kTileM = kThreads / 2, kSteps = 4;
// The stages of the factor's pipeline.
constexpr int kStages = 3;

template <class Real>
class KTile {
 public:
  static constexpr int kVector = kFullVector<Real>, kStep = 4 * kVector, kTileK = kSteps * kStep;

  __device__ static int row() { return threadIdx.x / 4 * 2; }

  // Values stay where they were loaded until they are used. Moving one would wait for its load.
  __device__ Real at(const BlockTile<Real>& block, int step, int i, int k) const {
    const Real along = loaded_[step][i * kVector + k], across = loaded_[step][2 * k + i];
    return block.k_stride == 1 ? along : across;
  }

  // Loads kCount of the steps, from kFirst on. Rows past the end repeat earlier ones.
  template <int kFirst = 0, int kCount = kSteps>
  __device__ void read(const BlockTile<Real>& block, int begin) {
    const int k_index = begin + threadIdx.x % 4 * kVector, own = row() < block.rows ? row() : 0;
    const Real* first = block.values + own * block.row_stride + k_index * block.k_stride;
    const int64_t next_row = own + 1 < block.rows ? block.row_stride : 0;
    const auto is_whole = [&](int64_t stride, int count) {
      return (uint64_t(block.values) / sizeof(Real) | stride) % count == 0 &&
             block.end - begin >= kTileK;
    };
    if (block.k_stride == 1 && is_whole(block.row_stride, kVector))
      read_along_rows<true, kFirst, kCount>(first, next_row, kTileK);
    else if (block.k_stride == 1)
      read_along_rows<false, kFirst, kCount>(first, next_row, block.end - k_index);
    else if (is_whole(block.k_stride, 2))
      read_across_rows<true, kFirst, kCount>(first, block.k_stride, 2, kTileK);
    else
      read_across_rows<false, kFirst, kCount>(first, block.k_stride, 1 + next_row,
                                              block.end - k_index);
  }

  // Registers hold the loads of only one K tile, which are too few to saturate memory. So each
  // thread also prefetches one cache line of a later tile into L2.
  __device__ static void prefetch_later(const BlockTile<Real>& block, int begin) {
    constexpr int kLine = 8 * kVector, kLines = kTileM / kLine;
    const bool along_rows = block.k_stride == 1;
    const int row = along_rows ? threadIdx.x / 2 : threadIdx.x % kLines * kLine;
    const int k_index = begin + (along_rows ? threadIdx.x % 2 * kLine : threadIdx.x / kLines);
    if (row < block.rows && k_index < block.end)
      prefetch(block.values + row * block.row_stride + k_index * block.k_stride);
  }

 private:
  template <bool kAligned, int kFirst, int kCount>
  __device__ void read_along_rows(const Real* first, int64_t next_row, int k_left) {
#pragma unroll
    for (int item = 0; item < 2 * kCount; ++item) {
      const int i = item / kCount, step = kFirst + item % kCount, k_index = step * kStep;
      const auto vec =
          load_vector<kVector, kAligned>(first + i * next_row + k_index, 1, k_left - k_index);
#pragma unroll
      for (int k = 0; k < kVector; ++k) loaded_[step][i * kVector + k] = vec.values[k];
    }
  }

  template <bool kAligned, int kFirst, int kCount>
  __device__ void read_across_rows(const Real* first, int64_t k_stride, int rows, int k_left) {
    first += kFirst * kStep * k_stride;
#pragma unroll
    for (int item = 0; item < kVector * kCount; ++item) {
      const int step = kFirst + item / kVector, k = item % kVector, k_index = step * kStep + k;
      const auto vec = load_vector<2, kAligned>(first, 1, k_index < k_left ? rows : 0);
      loaded_[step][2 * k] = vec.values[0], loaded_[step][2 * k + 1] = vec.values[1];
      first += (k + 1 < kVector ? 1 : kStep - k) * k_stride;
    }
  }

  Real loaded_[kSteps][2 * kVector];
};
