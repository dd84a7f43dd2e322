// move_rows for sparse rows, which seldom share features: a warp owns a row and adds each stored
// element with atomics.
#include "kmeans/update/sums.cuh"

template <class Element>
__global__ void move_sparse_rows(CsrRows<Element> rows, Weights weights, const int* labels,
                                 int* counted, Sums sums) {
  uint64_t moved = 0;
  for (int64_t row : grid_stride<kWarpSize>(rows.n_rows)) {
    const int joins = labels ? labels[row] : 0, leaves = counted[row];
    if (joins == leaves) continue;
    sums.move_row(rows, row, weights[row], joins, leaves);
    __syncwarp();
    if (lane_index() == 0) counted[row] = joins, ++moved;
  }
  if (moved) atomicAdd(sums.moved, moved);
}
