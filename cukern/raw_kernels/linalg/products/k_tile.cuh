// A thread's share of a stage of a strip, which it loads for the tensor cores: two neighboring
// rows, at one vector of depths in each step. A quad's vectors make up the step.
#pragma once
#include "common/vectors.cuh"
#include "linalg/products/block_tile.cuh"

constexpr int kStageThreads = 256, kStageRows = kStageThreads / 2, kSteps = 4;
// How many stages of the factor are in shared memory.
constexpr int kSlots = 3;

template <class Real>
class Stage {
 public:
  static constexpr int kVector = kFullVector<Real>, kStep = 4 * kVector, kDepth = kSteps * kStep;

  Real at[kSteps][2][kVector];

  __device__ static int row() { return threadIdx.x / 4 * 2; }

  __device__ void read(const Strip<Real>& strip, int begin) {
    const int deep = begin + threadIdx.x % 4 * kVector;
    const int rows = strip.rows - row(), depth = strip.end - deep;
    const Real* first = strip.values + row() * strip.row_step + deep * strip.depth_step;
    const auto aligned = [&](int64_t step, int count) {
      return (uint64_t(strip.values) / sizeof(Real) | step) % count == 0;
    };
    if (strip.depth_step == 1 && aligned(strip.row_step, kVector))
      read_along_rows<true>(first, strip.row_step, rows, depth);
    else if (strip.depth_step == 1)
      read_along_rows<false>(first, strip.row_step, rows, depth);
    else if (aligned(strip.depth_step, 2))
      read_across_rows<true>(first, strip.depth_step, rows, depth);
    else
      read_across_rows<false>(first, strip.depth_step, rows, depth);
  }

  // Registers hold only one stage's loads, which is too few to keep memory busy. So each thread
  // also asks the L2 cache for one line of a later stage.
  __device__ static void prefetch_later(const Strip<Real>& strip, int begin) {
    constexpr int kLine = 8 * kVector, kLines = kStageRows / kLine;
    const bool along_rows = strip.depth_step == 1;
    const int row = along_rows ? threadIdx.x / 2 : threadIdx.x % kLines * kLine;
    const int deep = begin + (along_rows ? threadIdx.x % 2 * kLine : threadIdx.x / kLines);
    if (row < strip.rows && deep < strip.end)
      prefetch(strip.values + row * strip.row_step + deep * strip.depth_step);
  }

 private:
  template <bool kWhole>
  __device__ void read_along_rows(const Real* first, int64_t row_step, int rows, int depth) {
#pragma unroll
    for (int item = 0; item < 2 * kSteps; ++item) {
      const int i = item / kSteps, step = item % kSteps, deep = step * kStep;
      const auto run =
          read_run<kVector, kWhole>(first + i * row_step + deep, 1, i < rows ? depth - deep : 0);
#pragma unroll
      for (int k = 0; k < kVector; ++k) at[step][i][k] = run.values[k];
    }
  }

  template <bool kWhole>
  __device__ void read_across_rows(const Real* first, int64_t depth_step, int rows, int depth) {
#pragma unroll
    for (int item = 0; item < kVector * kSteps; ++item) {
      const int step = item / kVector, k = item % kVector, deep = step * kStep + k;
      const auto run = read_run<2, kWhole>(first, 1, deep < depth ? rows : 0);
      at[step][0][k] = run.values[0], at[step][1][k] = run.values[1];
      first += (k + 1 < kVector ? 1 : kStep - k) * depth_step;
    }
  }
};
