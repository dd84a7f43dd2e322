// Copies the picked rows, times their factors, into a dense float64 matrix. A block owns a row.
#include "kmeans/panels.cuh"

template <class Rows>
__global__ void gather(Rows rows, const int* picked, double* gathered) {
  auto read = rows.read(picked[blockIdx.x], 1);
  for (int feature = threadIdx.x; feature < rows.n_features; feature += blockDim.x)
    gathered[int64_t(blockIdx.x) * rows.n_features + feature] = read(feature);
}
