// The whole of greedy k-means++, with a block for each problem. `uniforms` has each problem's
// random numbers in turn, `closest` is room for a number a row, and `seeds` gets rows of the whole
// matrix.
#include "kmeans/trials.cuh"
#include "problems/problems.cuh"

constexpr int kMostTrials = 32;

struct Trials {
  int rows[kMostTrials];
};

template <class Element>
__global__ void __launch_bounds__(1024)
    seed_problems(DenseRows<Element> rows, Problems problems, const double* uniforms, int n_trials,
                  double* closest, int* seeds) {
  int* trials = block_shared<Trials>().rows;
  const int64_t first = problems.first_row(blockIdx.x), end = first + problems.n_rows;
  const double scale = problems.scales[blockIdx.x];
  uniforms += blockIdx.x * (1 + int64_t(problems.n_clusters - 1) * n_trials);

  // Adds up each row's mass(row), and with `keep` makes that its mass.
  const auto weigh = [&](bool keep, auto mass) {
    double sum = 0;
#pragma unroll 2
    for (int64_t row = first + threadIdx.x; row < end; row += blockDim.x) {
      const double value = lacks_direction(rows, row) ? 0 : mass(row);
      if (keep) closest[row] = value;
      sum += value;
    }
    return reduce_block(sum, Sum{});
  };
  double total = weigh(true, [](int64_t) { return 1.0; });

  for (int step = 0; step < problems.n_clusters; ++step) {
    const int count = step ? n_trials : 1;
    for (int trial = threadIdx.x / kWarpSize; trial < count; trial += blockDim.x / kWarpSize) {
      double target = uniforms[trial] * total;
      const int64_t row = find(closest, first, end, target);
      if (lane_index() == 0) trials[trial] = row;
    }
    uniforms += count;
    __syncthreads();

    const auto with_center = [&](int center, bool keep) {
      return weigh(keep, [&](int64_t row) {
        const auto x = rows.read(row, scale), c = rows.read(center, scale);
        double square = 0;
        for (int feature = 0; feature < rows.n_features; ++feature) {
          const double difference = x(feature) - c(feature);
          square = fma(difference, difference, square);
        }
        return step ? min(square, closest[row]) : square;
      });
    };
    Nearest best = Nearest::none();
    for (int trial = 0; trial < count; ++trial)
      best.offer(with_center(trials[trial], false), trial);
    const int seed = trials[best.center];
    if (threadIdx.x == 0) seeds[int64_t(blockIdx.x) * problems.n_clusters + step] = seed;
    total = with_center(seed, true);
  }
}
