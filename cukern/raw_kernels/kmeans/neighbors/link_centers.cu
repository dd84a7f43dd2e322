// Builds the neighbor graph. A warp owns a center, and keeps its nearest so far in order, one in
// each lane.
#include "kmeans/neighbors/graph.cuh"

template <int kFeatures>
__global__ void link_centers(DenseRows<double> centers, NeighborGraph graph) {
  for (int64_t center : grid_stride<kWarpSize>(centers.n_rows)) {
    const auto own = read_point<kFeatures>(centers, center, graph.scale);
    uint64_t kept = Edge::none().bits;
    for (int other = lane_index(); other - lane_index() < centers.n_rows; other += kWarpSize) {
      Edge edge = Edge::none();
      if (other < centers.n_rows && other != center)
        edge = Edge::to(other,
                        squared_distance(own, read_point<kFeatures>(centers, other, graph.scale)));
      const uint64_t furthest = __shfl_sync(kWholeWarp, kept, kNeighbors - 1);
      for (uint32_t nearer = __ballot_sync(kWholeWarp, edge.bits < furthest); nearer;
           nearer &= nearer - 1) {
        const uint64_t added = __shfl_sync(kWholeWarp, edge.bits, __ffs(nearer) - 1);
        const uint64_t before = __shfl_sync(kWholeWarp, kept, lane_index() - 1);
        kept = min(kept, lane_index() == 0 ? added : max(added, before));
      }
    }
    graph.edges[center * kNeighbors + lane_index()] = kept;
    if (lane_index() == 0) ((Point<kFeatures>*)graph.points)[center] = own;
  }
}
