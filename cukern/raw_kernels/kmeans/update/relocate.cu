// What it takes to give an empty cluster one of the rows that are furthest from their centers.
#include "common/reduce.cuh"
#include "kmeans/panels.cuh"
#include "kmeans/update/sums.cuh"

// The greatest value in each row of a matrix. A warp owns a row.
__global__ void row_maxima(DenseRows<double> matrix, double* maxima) {
  for (int64_t row : grid_stride<kWarpSize>(matrix.n_rows)) {
    double greatest = 0;
    matrix.for_stored<kWarpSize>(row, 1,
                                 [&](int, double value) { greatest = max(greatest, value); });
    greatest = reduce_lanes(greatest, Max{});
    if (lane_index() == 0) maxima[row] = greatest;
  }
}

// Counts each picked row under its one of `labels`, and leaves there the label that it had. A warp
// owns a row.
template <class Rows>
__global__ void recount(Rows rows, Weights weights, const int* picked, int count, int* labels,
                        int* counted, Sums sums) {
  for (int64_t i : grid_stride<kWarpSize>(count)) {
    const int row = picked[i], joins = labels[i], leaves = counted[row];
    sums.move_row(rows, row, weights[row], joins, leaves);
    __syncwarp();
    if (lane_index() == 0) counted[row] = joins, labels[i] = leaves;
  }
}
