// Turns the sums into new centers, and reports how the iteration went. A block owns a center.
#include "common/reduce.cuh"
#include "kmeans/update/means.cuh"

// Centers are rounded to float32 if `single`, so that labels refer to the centers that users get.
// With `spherical` they are normalized. A cluster with no weight, or no direction, keeps its old
// center. `report` gets three numbers for each block: the squared shift of its scaled centers, its
// number of empty clusters, and (in the first block only) the number of rows that changed cluster.
__global__ void move_centers(Sums sums, const double* old_centers, double* new_centers, bool single,
                             bool spherical, double scale, double* cluster_weights,
                             double* report) {
  double shift = 0;
  int empty = 0;
  for (int64_t cluster = blockIdx.x; cluster < sums.n_clusters; cluster += gridDim.x) {
    const DoubleDouble weight = read_sum(sums, cluster, sums.n_features);
    const auto mean = [&](int feature) { return read_sum(sums, cluster, feature).over(weight); };
    double length = weight.high > 0 ? sums.unit : 0;
    if (spherical && length > 0) {
      double square = 0;
      for (int feature = threadIdx.x; feature < sums.n_features; feature += blockDim.x) {
        const double value = mean(feature);
        square += value * value;
      }
      length = sqrt(reduce_block(square, Sum{}));
    }
    const double* old_center = old_centers + cluster * sums.n_features;
    for (int feature = threadIdx.x; feature < sums.n_features; feature += blockDim.x) {
      double value = length > 0 ? mean(feature) / length : old_center[feature];
      if (single) value = as_single(value);
      new_centers[cluster * sums.n_features + feature] = value;
      const double step = value * scale - old_center[feature] * scale;
      shift += step * step;
    }
    empty += weight.high <= 0;
    if (threadIdx.x == 0) cluster_weights[cluster] = weight.high / sums.base;
  }
  shift = reduce_block(shift, Sum{});
  if (threadIdx.x == 0) {
    double* own = report + 3 * blockIdx.x;
    own[0] = shift, own[1] = empty,
    own[2] = blockIdx.x == 0 ? atomicExch(sums.moved, uint64_t(0)) : 0;
  }
}
