// All the runs of a small fit in one launch. A block takes one run of Lloyd's algorithm from its
// start to its stop, with the same labels, sums and centers as the kernels of a large fit.
#include "kmeans/distance.cuh"
#include "kmeans/update/means.cuh"

constexpr int kCentersAtOnce = 8;

// A negative limit never stops a run. One that reaches `give_up` iterations is left unfinished, so
// that the host can still be interrupted.
struct RunLimits {
  double max_shift;
  double max_moved_rows;
  int64_t max_iter;
  int give_up;
};

// A thread labels a row, by sums of squares in its own order. Where those are too close to tell,
// the warp takes the defining distances. `scaled` is [group][feature][kCentersAtOnce].
template <class Rows>
__device__ inline Nearest nearest_center(const Rows& rows, const double* transposed, int row,
                                         const Centers& centers, const double* scaled) {
  Nearest best = Nearest::none();
  double second = infinity();
  for (int first = 0; first < centers.rows.n_rows; first += kCentersAtOnce) {
    double squares[kCentersAtOnce] = {};
#pragma unroll 4
    for (int feature = 0; feature < rows.n_features; ++feature, scaled += kCentersAtOnce) {
      const double value = transposed[feature * rows.n_rows + row];
#pragma unroll
      for (int i = 0; i < kCentersAtOnce; ++i)
        squares[i] = fma(value - scaled[i], value - scaled[i], squares[i]);
    }
#pragma unroll
    for (int i = 0; i < kCentersAtOnce; ++i) {
      if (first + i >= centers.rows.n_rows) break;
      second = min(second, max(squares[i], best.distance));
      if (squares[i] < best.distance) best = {squares[i], first + i};
    }
  }
  const bool is_close = second <= fma(best.distance, 1 + 0x1p-36, 0x1p-1000);
  for (uint32_t waiting = __ballot_sync(kWholeWarp, is_close); waiting; waiting &= waiting - 1) {
    const int owner = __ffs(waiting) - 1, owners_row = __shfl_sync(kWholeWarp, row, owner);
    Nearest exact = Nearest::none();
    for (int center = lane_index() / kTeamSize; center < centers.rows.n_rows; center += kTeams)
      exact.offer(defining_distance(rows, owners_row, centers, center), center);
    exact.merge_warp<kTeamSize>();
    if (lane_index() == owner) best = exact;
  }
  return best;
}

// `transposed` is the scaled rows as [feature][row]. `all_centers` has each run's start, and gets
// its result. `sums` has the clusters of all the runs. `labels` is [run][row], and starts as -1.
// `report` gets each run's scaled inertia and number of iterations. That number is 0 if the run is
// unfinished, or met an empty cluster, which only the host can fill.
template <class Element>
__global__ void __launch_bounds__(1024)
    whole_runs(DenseRows<Element> rows, const double* transposed, Weights weights, Sums sums,
               RunLimits limits, double scale, bool single, double* all_centers, int* labels,
               double* report) {
  const int n_clusters = sums.n_clusters / gridDim.x, n_features = rows.n_features;
  const int size = n_clusters * n_features, first_cluster = blockIdx.x * n_clusters;
  double* values = all_centers + int64_t(blockIdx.x) * size;
  const Centers centers{{values, nullptr, n_clusters, n_features}, nullptr, scale};
  labels += int64_t(blockIdx.x) * rows.n_rows;
  double* scaled = (double*)dynamic_shared();

  bool is_over = false;
  for (int iteration = 0;; ++iteration) {
    for (int i = threadIdx.x;
         i < ceil_div(n_clusters, kCentersAtOnce) * kCentersAtOnce * n_features; i += blockDim.x) {
      Unravel index{i};
      const int within = index.next(kCentersAtOnce), feature = index.next(n_features);
      const int center = min(int(index.rest) * kCentersAtOnce + within, n_clusters - 1);
      scaled[i] = values[center * n_features + feature] * scale;
    }
    __syncthreads();

    double inertia = 0;
    int moved = 0;
    for (int row = threadIdx.x; row - lane_index() < rows.n_rows; row += blockDim.x) {
      const Nearest nearest =
          nearest_center(rows, transposed, min(row, rows.n_rows - 1), centers, scaled);
      const int before = row < rows.n_rows ? labels[row] : nearest.center;
      if (row < rows.n_rows) inertia += weights[row] * nearest.distance;
      if (nearest.center != before) labels[row] = nearest.center, ++moved;
      for (uint32_t waiting = __ballot_sync(kWholeWarp, !is_over && nearest.center != before);
           waiting; waiting &= waiting - 1) {
        const int owner = __ffs(waiting) - 1, owners_row = row - lane_index() + owner;
        const int joins = __shfl_sync(kWholeWarp, nearest.center, owner);
        const int leaves = __shfl_sync(kWholeWarp, before, owner);
        sums.move_row(rows, owners_row, weights[owners_row], first_cluster + joins,
                      leaves < 0 ? leaves : first_cluster + leaves);
      }
    }
    if (is_over) {
      inertia = reduce_block(inertia, Sum{});
      if (threadIdx.x == 0)
        report[2 * blockIdx.x] = inertia, report[2 * blockIdx.x + 1] = iteration;
      return;
    }
    moved = reduce_block(moved, Sum{});

    double shift = 0;  // An empty cluster makes it infinite.
    for (int i = threadIdx.x; i < size; i += blockDim.x) {
      const int cluster = first_cluster + i / n_features;
      const DoubleDouble weight = read_sum(sums, cluster, n_features);
      double value = read_sum(sums, cluster, i % n_features).over(weight) / sums.unit;
      if (single) value = as_single(value);
      const double step = value * scale - values[i] * scale;
      shift += weight.high > 0 ? step * step : infinity();
      values[i] = value;
    }
    shift = reduce_block(shift, Sum{});
    if (shift == infinity() || iteration == limits.give_up) {
      if (threadIdx.x == 0) report[2 * blockIdx.x] = report[2 * blockIdx.x + 1] = 0;
      return;
    }
    is_over = iteration + 1 == limits.max_iter || moved <= limits.max_moved_rows ||
              shift <= limits.max_shift;
  }
}
