// Many k-means problems of one shape. Their rows are concatenated in one matrix, and so are their
// centers. Each problem has its own scale for distances.
#pragma once
#include "kmeans/distance.cuh"

struct Problems {
  const double* scales;
  int n_rows;  // Of each.
  int n_clusters;

  __device__ int64_t first_row(int64_t problem) const { return problem * n_rows; }

  __device__ Centers own(const DenseRows<double>& all, int64_t problem) const {
    const int64_t first = problem * n_clusters;
    const double* factors = all.factors ? all.factors + first : nullptr;
    return {{all.values + first * all.n_features, factors, n_clusters, all.n_features},
            nullptr,
            scales[problem]};
  }
};
