// GroupNorm's first pass: the count, mean and sum of squared deviations of each element of a row,
// over each chunk of rows. They are stored as [set][element][chunk][3], which keeps a group's
// moments together.
//
// Sums are float64 and are taken relative to the chunk's first value, so a large mean causes no
// cancellation.
#include "functional/norm/partition.cuh"

template <int kVector>
struct Deviations {
  double sums[2 * kVector][kThreads];
};

template <class Real, int kVector>
__global__ void __launch_bounds__(kThreads, 2)
    chunk_moments(const Real* x, double* moments, Partition partition) {
  using Vec = Vector<Real, kVector>;
  const ThreadSlice slice(partition);
  const Vec first = slice.chunk_rows ? ((const Vec*)x)[slice.chunk_start] : Vec{};
  double pivots[kVector], sums[2 * kVector] = {};
#pragma unroll
  for (int k = 0; k < kVector; ++k) pivots[k] = promote(first.values[k]);
  slice.for_vectors<8>(partition, (const Vec*)x, [&](const Vec& vec, int64_t) {
#pragma unroll
    for (int k = 0; k < kVector; ++k) {
      const double deviation = promote(vec.values[k]) - pivots[k];
      sums[2 * k] += deviation, sums[2 * k + 1] += deviation * deviation;
    }
  });

  auto& shared = block_shared<Deviations<kVector>>().sums;
  for (int lanes = partition.row_lanes / 2; lanes > 0; lanes /= 2) {
    if (slice.row_lane / lanes == 1)
#pragma unroll
      for (int i = 0; i < 2 * kVector; ++i) shared[i][threadIdx.x] = sums[i];
    __syncthreads();
    if (slice.row_lane < lanes)
#pragma unroll
      for (int i = 0; i < 2 * kVector; ++i)
        sums[i] += shared[i][threadIdx.x + lanes * partition.column_lanes];
  }

  if (slice.row_lane > 0 || slice.chunk_rows == 0) return;
  const double count = slice.chunk_rows, share = 1 / count;
#pragma unroll
  for (int k = 0; k < kVector; ++k) {
    const int64_t place = (slice.set * partition.columns + slice.column) * kVector + k;
    double* to = moments + (place * partition.chunks + slice.chunk) * 3;
    const double offset = sums[2 * k] * share, squares = sums[2 * k + 1] - sums[2 * k] * offset;
    to[0] = count, to[1] = pivots[k] + offset, to[2] = squares < 0 ? 0 : squares;
  }
}
