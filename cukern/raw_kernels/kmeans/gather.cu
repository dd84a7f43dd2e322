// Copies the picked rows, times their factors, into a dense matrix. If `picked` is null, it copies
// the first rows. A block owns a row.
#include "kmeans/panels.cuh"

template <class Rows>
__global__ void gather(Rows rows, const int* picked, double* gathered) {
  auto read = rows.read(picked ? picked[blockIdx.x] : blockIdx.x, 1);
  for (int feature = threadIdx.x; feature < rows.n_features; feature += blockDim.x)
    gathered[int64_t(blockIdx.x) * rows.n_features + feature] = read(feature);
}

// Rounds float64 values to float32.
__global__ void narrow_values(const double* values, int64_t count, float* narrowed) {
  for (const int64_t i : grid_stride(count)) narrow(values[i], narrowed[i]);
}
