// GroupNorm's first pass: the count, mean and sum of squared deviations of each element of a row,
// over each chunk of rows. They are stored as [set][element][chunk][3], which keeps a group's
// moments together.
//
// Sums are float64 and are taken relative to the chunk's first value, so a large mean causes no
// cancellation. Narrower values get there in short runs, each summed in float32 relative to the
// mean of the run before.
#include "functional/norm/norm.cuh"
#include "functional/norm/partition.cuh"

template <int kVector>
struct Deviations {
  double sums[2 * kVector][kThreads];
};

// Adds each element's deviations from its pivot, and their squares, to `sums`.
template <class Real, int kVector>
__device__ inline void add_in_runs(const ThreadSlice& slice, const Partition& partition,
                                   const Vector<Real, kVector>* x, Vector<Real, kVector> pivots,
                                   double (&sums)[2 * kVector]) {
  constexpr int kBatch = 8, kRun = 4 * kBatch;
  float centers[kVector], run[2 * kVector] = {};
  int count = 0, batches = 0;
  const auto own_first = slice.row_lane < slice.chunk_rows ? x[slice.first(partition)] : pivots;
#pragma unroll
  for (int k = 0; k < kVector; ++k) centers[k] = promote(own_first.values[k]);
  const auto end_run = [&] {
    const double length = count;
#pragma unroll
    for (int k = 0; k < kVector; ++k) {
      const double shift = double(centers[k]) - promote(pivots.values[k]), own = run[2 * k];
      const double sum = fma(length, shift, own);
      sums[2 * k] += sum, sums[2 * k + 1] += fma(shift, sum + own, double(run[2 * k + 1]));
      centers[k] += __fdividef(run[2 * k], count);
      run[2 * k] = run[2 * k + 1] = 0;
    }
    count = 0;
  };
  const auto add = [&](const Vector<Real, kVector>& vec, int64_t) {
#pragma unroll
    for (int k = 0; k < kVector; ++k) {
      const float deviation = promote(vec.values[k]) - centers[k];
      run[2 * k] += deviation, run[2 * k + 1] = fmaf(deviation, deviation, run[2 * k + 1]);
    }
    ++count;
  };
  // The first run is short, because its center may be an outlier.
  slice.for_vectors<kBatch>(partition, x, add, [&] {
    if (batches++ % (kRun / kBatch) == 0) end_run();
  });
  if (count > 0) end_run();
}

template <class Real, int kVector>
__global__ void __launch_bounds__(kThreads, 2)
    chunk_moments(const Real* x, double* moments, Partition partition, Norm norm) {
  using Vec = Vector<Real, kVector>;
  const ThreadSlice slice(partition);
  const Vec pivots = slice.chunk_rows ? ((const Vec*)x)[slice.chunk_start] : Vec{};
  double sums[2 * kVector] = {};
  bool is_done = suits_float32<Real>(norm.eps);
  if constexpr (sizeof(Real) < 8)
    if (is_done) add_in_runs(slice, partition, (const Vec*)x, pivots, sums);
#pragma unroll
  for (int i = 0; i < 2 * kVector; ++i) is_done &= is_finite(sums[i]);
  if (!is_done) {
#pragma unroll
    for (int i = 0; i < 2 * kVector; ++i) sums[i] = 0;
    const auto add = [&](const Vec& vec, int64_t) {
#pragma unroll
      for (int k = 0; k < kVector; ++k) {
        const double deviation = double(promote(vec.values[k])) - promote(pivots.values[k]);
        sums[2 * k] += deviation, sums[2 * k + 1] += deviation * deviation;
      }
    };
    slice.for_vectors<sizeof(Real) < 8 ? 2 : 8>(partition, (const Vec*)x, add, [] {});
  }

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
    to[0] = count, to[1] = promote(pivots.values[k]) + offset, to[2] = squares < 0 ? 0 : squares;
  }
}
