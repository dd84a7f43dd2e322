// The gradient of a bias in parts, [part][filter]: the sums of some rows each. A block owns a part
// of `across` vectors of filters, and its threads take the rows in turn.
#include "common/vectors.cuh"

constexpr int kThreads = 256;

template <class Real, class Wide, int kLength>
__global__ void bias_gradient(const Real* dy, Wide* parts, int count, int filters, int across) {
  struct Totals {
    double of_thread[kLength][kThreads];
  };
  const int panels = ceil_div(filters, across * kLength), part = blockIdx.x / panels;
  const int filter = (blockIdx.x % panels * across + threadIdx.x % across) * kLength;
  const int down = kThreads / across, step = gridDim.x / panels * down;
  double sums[kLength] = {};
#pragma unroll 4
  for (int64_t row = part * down + threadIdx.x / across; row < count; row += step) {
    const auto run = read_run<kLength, true>(dy + row * filters + filter, 1, filters - filter);
#pragma unroll
    for (int k = 0; k < kLength; ++k) sums[k] += widen(run.values[k]);
  }

  auto& totals = block_shared<Totals>().of_thread;
#pragma unroll
  for (int k = 0; k < kLength; ++k) totals[k][threadIdx.x] = sums[k];
  __syncthreads();
  if (const int k = threadIdx.x / across; k < kLength && filter < filters) {
    double total = 0;
    for (int other = threadIdx.x % across; other < kThreads; other += across)
      total += totals[k][other];
    narrow(total, parts[int64_t(part) * filters + filter + k]);
  }
}
