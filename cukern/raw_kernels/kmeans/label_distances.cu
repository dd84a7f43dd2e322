// The squared distance from each row to its own center. A team owns a row.
#include "kmeans/distance.cuh"
#include "kmeans/panels.cuh"

// If `labels` is null, every row has label 0. A row without a direction gets the distance
// `undirected`. `distances` may be null; with `keep_least`, a value in it is only ever lowered.
// `report` gets two numbers for each block: the weighted sum of its distances, and the greatest
// one.
template <class Rows>
__global__ void label_distances(Rows rows, Weights weights, Centers centers, const int* labels,
                                double undirected, double* distances, bool keep_least,
                                double* report) {
  double total = 0, greatest = 0;
  for (int64_t row : grid_stride<kTeamSize>(rows.n_rows)) {
    double distance = squared_distance(rows, row, centers, labels ? labels[row] : 0);
    if (threadIdx.x % kTeamSize != 0) continue;
    if (lacks_direction(rows, row)) distance = undirected;
    if (keep_least) distance = min(distance, distances[row]);
    if (distances) distances[row] = distance;
    total += weights[row] * distance;
    greatest = max(greatest, distance);
  }
  total = reduce_block(total, Sum{});
  greatest = reduce_block(greatest, Max{});
  if (threadIdx.x == 0) report[2 * blockIdx.x] = total, report[2 * blockIdx.x + 1] = greatest;
}
