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
    const auto move = [&](int feature, double value) {
      value = __dmul_rn(value, weights[row] * sums.base);
      sums.add(joins, feature, value);
      if (leaves >= 0) sums.add(leaves, feature, -value);
    };
    if (sums.n_features > 0) rows.template for_stored<kWarpSize>(row, sums.unit, move);
    __syncwarp();
    if (lane_index() == 0) move(sums.n_features, 1), counted[row] = joins, ++moved;
  }
  if (moved) atomicAdd(sums.moved, moved);
}
