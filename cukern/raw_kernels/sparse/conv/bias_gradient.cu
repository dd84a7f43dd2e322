// The gradient of a bias: the column sums of dy, as partial sums laid out as [slice][filter]. A
// block takes one slice of the rows for `across` vectors of filters, and its threads take those
// rows in turn.
#include "common/vectors.cuh"

constexpr int kThreads = 256, kRun = 8;

template <class Real, class Partial, int kLength>
__global__ void bias_gradient(const Real* dy, Partial* partials, int count, int filters,
                              int across) {
  struct Totals {
    double of_thread[kLength][kThreads];
  };
  const int panels = ceil_div(filters, across * kLength), slice = blockIdx.x / panels;
  const int filter = (blockIdx.x % panels * across + threadIdx.x % across) * kLength;
  const int down = kThreads / across, step = gridDim.x / panels * down;
  double sums[kLength] = {};
  // Runs of rows are first summed in the compute type, because GeForce cards are slow at float64.
  for (int64_t first = slice * down + threadIdx.x / across; first < count; first += kRun * step) {
    Partial run[kLength] = {};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const int64_t row = first + i * step;
      const auto vec = load_vector<kLength, true>(dy + row * filters + filter, 1,
                                                  row < count ? filters - filter : 0);
#pragma unroll
      for (int k = 0; k < kLength; ++k) run[k] += promote(vec.values[k]);
    }
#pragma unroll
    for (int k = 0; k < kLength; ++k) sums[k] += widen(run[k]);
  }

  auto& totals = block_shared<Totals>().of_thread;
#pragma unroll
  for (int k = 0; k < kLength; ++k) totals[k][threadIdx.x] = sums[k];
  __syncthreads();
  if (const int k = threadIdx.x / across; k < kLength && filter < filters) {
    double total = 0;
    for (int other = threadIdx.x % across; other < kThreads; other += across)
      total += totals[k][other];
    narrow(total, partials[int64_t(slice) * filters + filter + k]);
  }
}
