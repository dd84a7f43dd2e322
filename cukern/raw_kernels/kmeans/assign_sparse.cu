// Labels sparse rows. A warp owns a row, and each lane takes every 32nd center.
//
// |x|^2 + |c|^2 - 2 x.c needs only the stored elements, but suffers from cancellation. So it only
// screens the centers, with a bound on its error, and defining_distance() decides among those that
// remain.
#include "kmeans/distance.cuh"

// `transposed` holds the scaled centers as [feature][center].
template <class Element>
__global__ void assign_sparse(CsrRows<Element> rows, Centers centers, const double* transposed,
                              int* labels) {
  const int n_centers = centers.rows.n_rows;
  // Covers the rounding of the three sums here and of the defining distance, with room to spare.
  const double tolerance = (rows.n_features + 16.0) * 0x1p-50;
  for (int64_t row : grid_stride<kWarpSize>(rows.n_rows)) {
    struct Bounds {
      double lower, upper;
    };
    const auto bounds = [&](int center) -> Bounds {
      if (center >= n_centers) return {infinity(), infinity()};
      double squares = centers.squares[center], product = 0;
      rows.template for_stored<1>(row, centers.scale, [&](int feature, double x) {
        squares += x * x;
        product += x * transposed[int64_t(feature) * n_centers + center];
      });
      const double error = tolerance * squares + 0x1p-1000;
      return {squares - 2 * product - error, squares - 2 * product + error};
    };

    Nearest nearest = Nearest::none();
    double runner_up = infinity(), threshold = infinity();
    for (int center = lane_index(); center < n_centers; center += kWarpSize) {
      const auto [lower, upper] = bounds(center);
      runner_up = min(runner_up, max(nearest.distance, lower));
      threshold = min(threshold, upper);
      nearest.offer(lower, center);
    }
    threshold = reduce_lanes(threshold, Min{});
    if (sum_warp((nearest.distance <= threshold) + (runner_up <= threshold)) > 1) {
      nearest = Nearest::none();
      for (int first = 0; first < n_centers; first += kWarpSize) {
        const int center = first + lane_index();
        const auto measure = [&](int, int candidate) {
          return defining_distance(rows, row, centers, candidate);
        };
        nearest.offer(measure_in_teams(bounds(center).lower <= threshold, row, center, measure),
                      center);
      }
    }
    nearest.merge_warp<1>();
    if (lane_index() == 0) labels[row] = nearest.center;
  }
}
