// Where a row's stored values lie, for kernels that write a new value for each of them.
#pragma once
#include "common/rows.cuh"

struct Stored {
  int64_t begin, end;
  const int* features;  // Null for a dense row.

  __device__ int feature(int64_t at) const { return features ? features[at] : int(at - begin); }
};

template <class Element>
__device__ inline Stored stored_in(const DenseRows<Element>& rows, int64_t row) {
  return {row * rows.n_features, (row + 1) * rows.n_features, nullptr};
}

template <class Element>
__device__ inline Stored stored_in(const CsrRows<Element>& rows, int64_t row) {
  return {rows.starts[row], rows.starts[row + 1], rows.features};
}
