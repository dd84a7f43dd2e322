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

// Ranks the trials in float32, for cards that are slow at float64. Returns the best one, or
// kNowhere if rounding leaves that in doubt. A thread takes every 32nd row from `own` to `end`.
template <class Element>
__device__ inline int screen_trials(const DenseRows<Element>& rows, const Weights& weights,
                                    const double* closest, double unit, int64_t own, int64_t end,
                                    int64_t chunk_rows, const int* trial_rows, int count) {
  Nearest best = Nearest::none();
  double runner_up = infinity();
  float total = 0;
  for (int group = 0; group < count; group += kTrialsAtOnce) {
    float potentials[kTrialsAtOnce] = {};
    for (int64_t row = own; row < end; row += kWarpSize) {
      const float before = closest[row] * unit * unit, weight = weights[row];
      float squares[kTrialsAtOnce] = {};
      for (int feature = 0; feature < rows.n_features; ++feature) {
        const auto value = [&](int64_t of) { return promote(rows.read(of, 1).values[feature]); };
#pragma unroll
        for (int i = 0; i < kTrialsAtOnce; ++i) {
          const float difference = value(row) - value(trial_rows[min(group + i, count - 1)]);
          squares[i] = fmaf(difference, difference, squares[i]);
        }
      }
      total += before + rows.n_features;
#pragma unroll
      for (int i = 0; i < kTrialsAtOnce; ++i) potentials[i] += weight * fminf(before, squares[i]);
    }
#pragma unroll
    for (int i = 0; i < kTrialsAtOnce; ++i) {
      if (group + i >= count) break;
      const double potential = reduce_block(potentials[i], Sum{});
      runner_up = min(runner_up, max(best.distance, potential));
      best.offer(potential, group + i);
    }
  }
  // Twice the error of each of two potentials, and then what underflow may have taken.
  const double roundings = rows.n_features + chunk_rows / kWarpSize + 64;
  const double margin = roundings * 0x1p-22 * best.distance + reduce_block(total, Sum{}) * 0x1p-120;
  return runner_up > best.distance + margin ? best.center : kNowhere;
}

// With kScreens, the rows have no factors, and screen_trials() decides most steps.
//
// With `same_rows`, the problems are the runs of one fit, and all have the first one's rows.
//
// `uniforms` has each problem's random numbers in turn, and `seeds` gets row numbers in the whole
// matrix. `closest` is working memory for one number a row, and `scratch` for each problem's trial
// centers, in groups of kTrialsAtOnce.
template <class Element, bool kScreens>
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
    int screened = step ? kNowhere : 0;
    if constexpr (kScreens)
      if (step)
        screened = screen_trials(rows, weights, closest, 1 / scale, own, end, chunk_rows,
                                 shared.trial_rows, count);
    if (screened != kNowhere) best.center = screened;
    for (int group = 0; screened == kNowhere && group < count; group += kTrialsAtOnce) {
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
