// Labels sparse rows. A warp owns a row, and each lane takes every 32nd center.
//
// |x|^2 + |c|^2 - 2 x.c needs only the stored elements, but suffers from cancellation. So it only
// screens the centers, with a bound on its error, and defining_distance() decides among those that
// remain.
#include "kmeans/distance.cuh"

// They hold the defining distance, less something that is the same for all of a row's centers.
struct Bounds {
  double lower, upper;

  // `squares` is |x|^2 + |c|^2. The margin covers the rounding of sums in float64, those of the
  // defining distance included, with room to spare.
  __device__ static Bounds around(double score, double squares, int n_features, double error = 0) {
    error += (n_features + 16.0) * 0x1p-50 * squares + 0x1p-1000;
    return {score - error, score + error};
  }
};

// `column` has the center's scaled features, a row of centers apart.
template <class Element>
__device__ inline Bounds screen(const CsrRows<Element>& rows, int64_t row, const Centers& centers,
                                int center, const double* column) {
  double squares = centers.squares[center], product = 0;
  rows.template for_stored<1>(row, centers.scale, [&](int feature, double x) {
    squares += x * x;
    product += x * column[int64_t(feature) * centers.rows.n_rows];
  });
  return Bounds::around(squares - 2 * product, squares, rows.n_features);
}

// The same in float32, for cards that are slow at float64. Here the features are not scaled.
//
// Rounding them and summing n products errs by under (n + 1) 2^-23 of the products' magnitudes.
// Those are taken with 2^-50 added to each factor, which covers all that is flushed to zero.
__device__ inline Bounds screen(const CsrRows<float>& rows, int64_t row, const Centers& centers,
                                int center, const float* column) {
  const int64_t begin = rows.starts[row], end = rows.starts[row + 1];
  float product = 0, magnitudes = 0, square = 0;
#pragma unroll 4
  for (int64_t at = begin; at < end; ++at) {
    const float x = rows.values[at], c = column[int64_t(rows.features[at]) * centers.rows.n_rows];
    product = fmaf(x, c, product), square = fmaf(x, x, square);
    magnitudes = fmaf(fabsf(x) + 0x1p-50f, fabsf(c) + 0x1p-50f, magnitudes);
  }
  const double factor = row_factor(rows.factors, row) * centers.scale;
  const double twice = 2 * factor * centers.scale, own = centers.squares[center];
  const Bounds bounds =
      Bounds::around(own - twice * product, own + factor * factor * square, rows.n_features,
                     twice * (float(end - begin + 1) * 0x1p-23f * magnitudes));
  const bool is_sound = bounds.upper - bounds.lower < infinity() && end - begin < 1 << 20;
  return is_sound ? bounds : Bounds{-infinity(), 0x1.fffffffffffffp1023};
}

// `transposed` holds the centers as [feature][center].
template <class Element, class Real>
__global__ void assign_sparse(CsrRows<Element> rows, Centers centers, const Real* transposed,
                              int* labels) {
  const int n_centers = centers.rows.n_rows;
  for (int64_t row : grid_stride<kWarpSize>(rows.n_rows)) {
    const auto bounds = [&](int center) {
      return center < n_centers ? screen(rows, row, centers, center, transposed + center)
                                : Bounds{infinity(), infinity()};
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
