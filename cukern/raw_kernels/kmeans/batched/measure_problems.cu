// How far each problem's centers have moved, and how far its rows are from them.
#include "kmeans/batched/problems.cuh"

// `report` gets two numbers for each problem: the squared shift of its scaled centers, and its
// number of empty clusters. A warp owns a problem.
__global__ void problem_shifts(const double* old_centers, const double* new_centers,
                               const double* cluster_weights, Problems problems, int count,
                               int n_features, double* report) {
  const int64_t size = int64_t(problems.n_clusters) * n_features;
  for (const int64_t problem : grid_stride<kWarpSize>(count)) {
    const double scale = problems.scales[problem];
    double shift = 0;
#pragma unroll 4
    for (int64_t i = problem * size + lane_index(); i < (problem + 1) * size; i += kWarpSize) {
      const double step = new_centers[i] * scale - old_centers[i] * scale;
      shift += step * step;
    }
    int empty = 0;
    for (int cluster = lane_index(); cluster < problems.n_clusters; cluster += kWarpSize)
      empty += cluster_weights[problem * problems.n_clusters + cluster] <= 0;
    shift = reduce_lanes(shift, Sum{}), empty = sum_warp(empty);
    if (lane_index() == 0) report[2 * problem] = shift, report[2 * problem + 1] = empty;
  }
}

// Each problem has `parts` blocks, and `sums` gets each one's total of scaled squared distances. A
// team owns a row. `distances` is optional.
template <class Element, class Real>
__global__ void problem_distances(DenseRows<Element> rows, DenseRows<double> all_centers,
                                  Problems problems, const int* labels, int parts, Real* distances,
                                  double* sums) {
  const int problem = blockIdx.x / parts, teams = blockDim.x / kTeamSize;
  const Centers centers = problems.own(all_centers, problem);
  double sum = 0;
  for (int64_t own = blockIdx.x % parts * teams + threadIdx.x / kTeamSize; own < problems.n_rows;
       own += parts * teams) {
    const int64_t row = problems.first_row(problem) + own;
    const double square = defining_distance(rows, row, centers, labels[row]);
    if (threadIdx.x % kTeamSize != 0) continue;
    if (distances) store_distance(rows, row, square, 1 / centers.scale, distances[row]);
    sum += lacks_direction(rows, row) ? 2 : square;
  }
  sum = reduce_block(sum, Sum{});
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
