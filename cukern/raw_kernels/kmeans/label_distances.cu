// The squared distance from each row to its own center. A team owns a few rows at a time, or a
// thread owns a row if that is no longer than a team.
#include "kmeans/distance.cuh"
#include "kmeans/panels.cuh"

constexpr int kRowsInFlight = 2;

// If `labels` is null, every row has label 0. A row without a direction gets the distance
// `undirected`. `distances` may be null; with `keep_least`, a value in it is only ever lowered.
// `report` gets two numbers for each block: the weighted sum of its distances, and the greatest
// one.
template <class Rows>
__global__ void label_distances(Rows rows, Weights weights, Centers centers, const int* labels,
                                double undirected, double* distances, bool keep_least,
                                double* report) {
  double total = 0, greatest = 0;
  const auto label_of = [&](int64_t row) { return labels ? labels[row] : 0; };
  const auto count = [&](int64_t row, double distance) {
    if (lacks_direction(rows, row)) distance = undirected;
    if (keep_least) distance = min(distance, distances[row]);
    if (distances) distances[row] = distance;
    total += weights[row] * distance;
    greatest = max(greatest, distance);
  };
  if (rows.n_features <= kTeamSize) {
    for (int64_t row : grid_stride(rows.n_rows))
      count(row, short_distance(rows, row, centers, label_of(row)));
  } else {
    for (int64_t group : grid_stride<kTeamSize>(ceil_div(rows.n_rows, kRowsInFlight))) {
      const int first = group * kRowsInFlight;
      int own_rows[kRowsInFlight], own_centers[kRowsInFlight];
      double squares[kRowsInFlight];
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i)
        own_rows[i] = min(first + i, rows.n_rows - 1), own_centers[i] = label_of(own_rows[i]);
      squared_distances(rows, own_rows, centers, own_centers, squares);
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i)
        if (threadIdx.x % kTeamSize == 0 && first + i < rows.n_rows) count(first + i, squares[i]);
    }
  }
  total = reduce_block(total, Sum{});
  greatest = reduce_block(greatest, Max{});
  if (threadIdx.x == 0) report[2 * blockIdx.x] = total, report[2 * blockIdx.x + 1] = greatest;
}
