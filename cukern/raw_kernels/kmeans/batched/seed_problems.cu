// All of greedy k-means++ in one launch, with a block for each problem and a warp for each chunk of
// its rows. A step takes two passes: one finds each trial's potential, and one applies the best
// trial.
#include "kmeans/batched/problems.cuh"
#include "kmeans/seeding/potentials.cuh"

constexpr int kMostTrials = 32, kTrialsAtOnce = 8;

struct Seeding {
  double chunk_sums[kWarpSize];
  int trial_rows[kMostTrials];
};

template <int kCount, class Rows>
__device__ inline void measure(const Rows& rows, int64_t row, double scale, const double* trials,
                               double (&squares)[kCount]) {
  const auto x = rows.read(row, scale);
  constexpr int kUnrolled = kCount > 1 ? 1 : 8;  // As far as registers allow.
#pragma unroll kUnrolled
  for (int feature = 0; feature < rows.n_features; ++feature) {
    const double value = x(feature);
    const auto centers = *(const Vector<double, kCount>*)(trials + feature * kTrialsAtOnce);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      squares[i] = fma(value - centers.values[i], value - centers.values[i], squares[i]);
  }
}

// With `same_rows`, the problems are the runs of one fit, and all have the first one's rows.
//
// `uniforms` has each problem's random numbers in turn, and `seeds` gets row numbers in the whole
// matrix. `closest` is working memory for one number a row, and `scratch` for each problem's trial
// centers, in groups of kTrialsAtOnce.
template <class Element>
__global__ void __launch_bounds__(1024)
    seed_problems(DenseRows<Element> rows, Weights weights, Problems problems, bool same_rows,
                  const double* uniforms, int n_trials, double* closest, double* scratch,
                  int* seeds) {
  Seeding& shared = block_shared<Seeding>();
  const int warp = threadIdx.x / kWarpSize, warps = blockDim.x / kWarpSize;
  const int64_t first = same_rows ? 0 : problems.first_row(blockIdx.x);
  const int64_t last = first + problems.n_rows;
  closest += problems.first_row(blockIdx.x) - first;
  const Potentials weighted{weights, nullptr, closest};
  const int64_t chunk_rows = ceil_div<int>(problems.n_rows, blockDim.x) * kWarpSize;
  const auto chunk_begin = [&](int64_t chunk) { return min(first + chunk * chunk_rows, last); };
  const int64_t own = chunk_begin(warp) + lane_index(), end = chunk_begin(warp + 1);
  const double scale = problems.scales[blockIdx.x];
  uniforms += blockIdx.x * (1 + int64_t(problems.n_clusters - 1) * n_trials);
  const auto trial_at = [&](int trial) {
    const int64_t group = int64_t(blockIdx.x) * ceil_div(n_trials, kTrialsAtOnce);
    return scratch + (group + trial / kTrialsAtOnce) * rows.n_features * kTrialsAtOnce +
           trial % kTrialsAtOnce;
  };

  // Stores distance(row) for each row that has a direction, and sums each chunk's potential.
  const auto keep = [&](auto distance) {
    double sum = 0;
    for (int64_t row = own; row < end; row += kWarpSize)
      sum += weights[row] * (closest[row] = lacks_direction(rows, row) ? 0 : distance(row));
    sum = reduce_lanes(sum, Sum{});
    if (lane_index() == 0) shared.chunk_sums[warp] = sum;
    __syncthreads();
  };
  keep([](int64_t) { return 1.0; });

  for (int step = 0; step < problems.n_clusters; ++step) {
    const int count = step ? n_trials : 1;
    const double total =
        reduce_lanes(lane_index() < warps ? shared.chunk_sums[lane_index()] : 0, Sum{});
    for (int trial = warp; trial < count; trial += warps) {
      double target = uniforms[trial] * total;
      const int64_t chunk = find(shared.chunk_sums, 0, warps, target);
      const int64_t row = find(weighted, chunk_begin(chunk), chunk_begin(chunk + 1), target);
      if (lane_index() == 0) shared.trial_rows[trial] = row;
      rows.template for_stored<kWarpSize>(row, scale, [&](int feature, double value) {
        trial_at(trial)[feature * kTrialsAtOnce] = value;
      });
    }
    uniforms += count;
    __syncthreads();

    Nearest best{infinity(), 0};
    for (int group = 0; step && group < count; group += kTrialsAtOnce) {
      double potentials[kTrialsAtOnce] = {};
      for (int64_t row = own; row < end; row += kWarpSize) {
        double squares[kTrialsAtOnce] = {};
        const double before = closest[row], weight = weights[row];
        measure(rows, row, scale, trial_at(group), squares);
#pragma unroll
        for (int i = 0; i < kTrialsAtOnce; ++i) potentials[i] += weight * min(before, squares[i]);
      }
#pragma unroll
      for (int i = 0; i < kTrialsAtOnce; ++i)
        if (group + i < count) best.offer(reduce_block(potentials[i], Sum{}), group + i);
    }
    if (threadIdx.x == 0)
      seeds[int64_t(blockIdx.x) * problems.n_clusters + step] = shared.trial_rows[best.center];
    keep([&](int64_t row) {
      double square[1] = {};
      measure(rows, row, scale, trial_at(best.center), square);
      return step ? min(square[0], closest[row]) : square[0];
    });
  }
}
