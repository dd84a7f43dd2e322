// Exact labels for rows of few features, from a few float64 distances each. A thread owns a row.
//
// It starts at a center that is probably near, the anchor, and measures that one's neighbors in
// order. A center whose distance from the anchor exceeds |x - anchor| + |x - best| cannot be nearer
// than the best, and neither can any later one. If the list ends before that, the best becomes the
// anchor. If the anchor is the best already, the warp measures every center.
#include "kmeans/neighbors/graph.cuh"
#include "kmeans/panels.cuh"

// Returns whether `best` is now known to be the nearest of all.
template <int kFeatures>
__device__ inline bool walk(const NeighborGraph& graph, const Point<kFeatures>& x, Nearest& best) {
  const auto* points = (const Point<kFeatures>*)graph.points;
  for (Nearest anchor = Nearest::none(); anchor.center != best.center;) {
    anchor = best;
    const auto* edges = (const Vector<Edge, 2>*)(graph.edges + int64_t(anchor.center) * kNeighbors);
#pragma unroll 1
    for (int pair = 0; pair < kNeighbors / 2; ++pair) {
      const Vector<Edge, 2> both = edges[pair];
#pragma unroll
      for (const Edge edge : both.values) {
        // (a + b)^2 <= 2 (a^2 + b^2). The margins cover rounding and underflow.
        if (edge.square() > fma(anchor.distance + best.distance, 2 + 0x1p-30, 0x1p-1000))
          return true;
        best.offer(squared_distance(x, points[edge.center()]), edge.center());
      }
    }
  }
  return false;
}

// With `has_labels`, a row starts at the label that it has, if that is not negative. Other rows
// start at the nearest of every `stride`-th center.
template <class Rows, int kFeatures>
__global__ void walk_graph(Rows rows, NeighborGraph graph, bool has_labels, int stride,
                           int* labels) {
  const auto* points = (const Point<kFeatures>*)graph.points;
  for (int64_t warp : grid_stride<kWarpSize>(ceil_div(rows.n_rows, kWarpSize))) {
    const int64_t row = warp * kWarpSize + lane_index();
    Point<kFeatures> x{};
    Nearest best{0, 0};
    int old_label = kNowhere;
    bool is_known = true;
    if (row < rows.n_rows && !lacks_direction(rows, row)) {
      x = read_point<kFeatures>(rows, row, graph.scale);
      if (has_labels) old_label = labels[row];
      const int start = max(old_label, 0);
      best = {squared_distance(x, points[start]), start};
      if (old_label < 0)
        for (int center = stride; center < graph.n_centers; center += stride)
          best.offer(squared_distance(x, points[center]), center);
      is_known = walk(graph, x, best);
    }
    for (uint32_t waiting = __ballot_sync(kWholeWarp, !is_known); waiting; waiting &= waiting - 1) {
      const int owner = __ffs(waiting) - 1;
      Point<kFeatures> shared;
#pragma unroll
      for (int i = 0; i < kFeatures; ++i)
        shared.values[i] = __shfl_sync(kWholeWarp, x.values[i], owner);
      Nearest nearest = Nearest::none();
#pragma unroll 4
      for (int center = lane_index(); center < graph.n_centers; center += kWarpSize)
        nearest.offer(squared_distance(shared, points[center]), center);
      nearest.merge_warp<1>();
      if (lane_index() == owner) best = nearest;
    }
    if (row < rows.n_rows && best.center != old_label) labels[row] = best.center;
  }
}
