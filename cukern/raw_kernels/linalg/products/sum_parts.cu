// Adds up, in float64 and a fixed order, the parts of a product. They are stored as [part][row], or
// with `starts`, a row's parts one after another. A vector of the result takes `lanes` lanes.
#include "common/vectors.cuh"

template <class Real>
__global__ void sum_parts(const Real* parts, const int64_t* starts, Real* total, int64_t rows,
                          int width, int count, int lanes) {
  constexpr int kVector = kFullVector<Real>;
  using Vec = Vector<Real, kVector>;
  const int vectors = width / kVector, teams = kWarpSize / lanes, lane = lane_index() / teams;
  const int64_t thread = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64_t item = thread / kWarpSize * teams + lane_index() % teams, items = rows * vectors;
  int64_t first = item, step = items;
  if (item >= items) {
    count = 0;
  } else if (starts) {
    const int64_t row = item / vectors;
    first = starts[row] * vectors + item % vectors, step = vectors;
    count = starts[row + 1] - starts[row];
  }

  double sums[kVector] = {};
#pragma unroll 4
  for (int part = lane; part < count; part += lanes) {
    const Vec vec = ((const Vec*)parts)[first + part * step];
#pragma unroll
    for (int k = 0; k < kVector; ++k) sums[k] += vec.values[k];
  }
  for (int distance = teams; distance < kWarpSize; distance *= 2)
#pragma unroll
    for (double& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  if (lane == 0 && item < items)
    ((Vec*)total)[item] = round_vector<Real, kVector>([&](int k) { return sums[k]; });
}
