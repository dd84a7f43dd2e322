// What a silhouette needs of each row: its mean distance to the rest of its own cluster, and the
// least to another cluster.
#pragma once
#include "common/base.cuh"

struct Tally {
  const int* labels;
  const int* sizes;
  double* within;
  double* between;  // Starts as NaN, which any mean replaces.

  // `sum` is that of the row's distances to all of the cluster's rows.
  __device__ void add(int64_t row, int cluster, double sum) const {
    if (labels[row] == cluster)
      within[row] = sum / max(sizes[cluster] - 1, 1);
    else if (const double mean = sum / sizes[cluster]; !(between[row] <= mean))
      between[row] = mean;
  }
};
