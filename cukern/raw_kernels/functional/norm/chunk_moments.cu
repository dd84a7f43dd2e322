// GroupNorm's first pass: the count, mean and sum of squared deviations of each chunk, for each
// place in a row. They are stored as [set][place][chunk][3], which keeps each group's together.
//
// Sums are float64 and taken about the chunk's first value, so a distant mean cancels nothing.
#include "functional/norm/partition.cuh"

template <int kVector>
struct Deviations {
  double sums[2 * kVector][kWalkThreads];
};

template <class Real, int kVector>
__global__ void __launch_bounds__(kWalkThreads, 2)
    chunk_moments(const Real* x, double* moments, Walk walk) {
  using Run = Vector<Real, kVector>;
  const Walker walker(walk);
  const Run first = walker.chunk_rows ? ((const Run*)x)[walker.chunk_start] : Run{};
  double pivots[kVector], sums[2 * kVector] = {};
#pragma unroll
  for (int k = 0; k < kVector; ++k) pivots[k] = promote(first.values[k]);
  walker.for_vectors<8>(walk, (const Run*)x, [&](const Run& run, int64_t) {
#pragma unroll
    for (int k = 0; k < kVector; ++k) {
      const double deviation = promote(run.values[k]) - pivots[k];
      sums[2 * k] += deviation, sums[2 * k + 1] += deviation * deviation;
    }
  });

  auto& shared = block_shared<Deviations<kVector>>().sums;
  for (int lanes = walk.row_lanes / 2; lanes > 0; lanes /= 2) {
    if (walker.row_lane / lanes == 1)
#pragma unroll
      for (int i = 0; i < 2 * kVector; ++i) shared[i][threadIdx.x] = sums[i];
    __syncthreads();
    if (walker.row_lane < lanes)
#pragma unroll
      for (int i = 0; i < 2 * kVector; ++i)
        sums[i] += shared[i][threadIdx.x + lanes * walk.column_lanes];
  }

  if (walker.row_lane > 0 || walker.chunk_rows == 0) return;
  const double count = walker.chunk_rows, share = 1 / count;
#pragma unroll
  for (int k = 0; k < kVector; ++k) {
    const int64_t place = (walker.set * walk.columns + walker.column) * kVector + k;
    double* to = moments + (place * walk.chunks + walker.chunk) * 3;
    const double offset = sums[2 * k] * share, squares = sums[2 * k + 1] - sums[2 * k] * offset;
    to[0] = count, to[1] = pivots[k] + offset, to[2] = squares < 0 ? 0 : squares;
  }
}
