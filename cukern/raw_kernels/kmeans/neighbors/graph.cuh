// The neighbor graph of centers that have at most kFeatures features: each one's nearest others.
#pragma once
#include "kmeans/distance.cuh"

constexpr int kNeighbors = kWarpSize;

// A scaled row or center, padded with zeros.
template <int kFeatures>
using Point = Vector<double, kFeatures>;

template <int kFeatures, class Rows>
__device__ inline Point<kFeatures> read_point(const Rows& rows, int64_t row, double scale) {
  const auto read = rows.read(row, scale);
  Point<kFeatures> point;
#pragma unroll
  for (int feature = 0; feature < kFeatures; ++feature)
    point.values[feature] = feature < rows.n_features ? read(feature) : 0;
  return point;
}

// This has the bits of the defining distance.
template <int kFeatures>
__device__ inline double squared_distance(const Point<kFeatures>& x, const Point<kFeatures>& c) {
  return sum_few_squares<kFeatures>([&](int i) { return x.values[i] - c.values[i]; });
}

// A neighbor in one word: the high half of its squared distance, then its index. So edges sort by
// distance, and that half alone is a lower bound on it.
struct Edge {
  uint64_t bits;

  __device__ static Edge to(int center, double square) {
    return {uint64_t(__double_as_longlong(square)) >> 32 << 32 | uint32_t(center)};
  }
  __device__ static Edge none() { return to(0, infinity()); }
  __device__ int center() const { return int(bits); }
  __device__ double square() const { return __longlong_as_double(bits >> 32 << 32); }
};

// `points` is [center][kFeatures], and `edges` is [center][kNeighbors], nearest first.
struct NeighborGraph {
  double* points;
  uint64_t* edges;
  double scale;
  int n_centers;
};
