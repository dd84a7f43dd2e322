// Measures how far each center has moved, and picks the movers: those that moved furthest.
#include "kmeans/distance.cuh"
#include "kmeans/skipping/bounds.cuh"

// `moves` gets an upper bound, which is zero only for a center that is unchanged. A team owns a
// center.
__global__ void measure_moves(DenseRows<double> before, Centers centers, Bounds bounds,
                              float* moves) {
  for (int64_t center : grid_stride<kTeamSize>(before.n_rows)) {
    const double square = defining_distance(before, center, centers, center);
    if (threadIdx.x % kTeamSize == 0)
      moves[center] = square == 0 ? 0 : distance_above(bounds.in_frame(square));
  }
}

// `movers` gets the `count` centers that moved furthest, with kNowhere for those that did not move.
// `drift` gets the furthest move of the others. A warp owns a center, and counts those ahead of it.
__global__ void pick_movers(const float* moves, int n_centers, int count, int* movers,
                            float* drift) {
  for (int64_t center : grid_stride<kWarpSize>(n_centers)) {
    const float own = moves[center];
    int ahead = 0;
#pragma unroll 4
    for (int other = lane_index(); other < n_centers; other += kWarpSize)
      ahead += moves[other] > own || (moves[other] == own && other < center);
    ahead = sum_warp(ahead);
    if (lane_index() == 0 && ahead < count) movers[ahead] = own > 0 ? center : kNowhere;
    if (lane_index() == 0 && ahead == count) *drift = own;
  }
}
