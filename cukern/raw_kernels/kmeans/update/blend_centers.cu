// A mini-batch step: each center moves by `shares[center]` of the way to the mean of its rows in
// the batch. A center whose `source` is not negative is reassigned to that row of `replacements`
// instead. A block owns a center.
//
// Centers are rounded to float32 if `single`. With `spherical` they are normalized, or stay where
// they were if they would be zero. `shifts` gets the squared shift of each scaled center.
#include "common/numbers.cuh"
#include "common/reduce.cuh"

__global__ void blend_centers(const double* old_centers, const double* means, const double* shares,
                              const int* sources, const double* replacements, double* new_centers,
                              double* shifts, int n_features, bool single, bool spherical,
                              double scale) {
  const int64_t first = int64_t(blockIdx.x) * n_features;
  const int64_t source = sources ? sources[blockIdx.x] : kNowhere;
  const double share = source < 0 ? shares[blockIdx.x] : 1;
  const double *old = old_centers + first,
               *goal = source < 0 ? means + first : replacements + source * n_features;
  const auto blend = [&](int feature) {
    return old[feature] * (1 - share) + goal[feature] * share;
  };

  double length = share > 0;
  if (spherical && share > 0) {
    double square = 0;
    for (int feature = threadIdx.x; feature < n_features; feature += blockDim.x)
      square += blend(feature) * blend(feature);
    length = sqrt(reduce_block(square, Sum{}));
  }
  double shift = 0;
  for (int feature = threadIdx.x; feature < n_features; feature += blockDim.x) {
    double value = length > 0 ? blend(feature) / length : old[feature];
    if (single) value = as_single(value);
    new_centers[first + feature] = value;
    const double step = value * scale - old[feature] * scale;
    shift += step * step;
  }
  shift = reduce_block(shift, Sum{});
  if (threadIdx.x == 0) shifts[blockIdx.x] = shift;
}
