// Each cluster's median of each feature, for non-negative points. Cluster c holds the points
// members[starts[c]] up to members[starts[c + 1]], and is never empty. A thread owns a median.
#include "common/select.cuh"

__global__ void medians(const double* points, const int* members, const int* starts,
                        double* results, int clusters, int n_features) {
  for (const int64_t item : grid_stride(int64_t(clusters) * n_features)) {
    Unravel index{item};
    const int feature = index.next(n_features);
    const int first = starts[index.rest], count = starts[index.rest + 1] - first;
    const auto value = [&](int i) {
      return points[int64_t(members[first + i]) * n_features + feature];
    };
    const double upper = value_at<1>(count / 2, count, value);
    results[item] = count % 2 ? upper : (value_at<1>(count / 2 - 1, count, value) + upper) / 2;
  }
}
