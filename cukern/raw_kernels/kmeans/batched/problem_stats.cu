// The greatest magnitude and the variance of each problem's rows. A block owns a problem.
#include "kmeans/batched/problems.cuh"

template <class Element>
__global__ void problem_magnitudes(const Element* values, int64_t count, double* greatest) {
  double found = 0;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x)
    found = max(found, fabs(double(widen(values[blockIdx.x * count + i]))));
  found = reduce_block(found, Max{});
  if (threadIdx.x == 0) greatest[blockIdx.x] = found;
}

// The mean of the scaled features' variances. A warp takes a feature at a time.
template <class Element>
__global__ void problem_variances(DenseRows<Element> rows, Problems problems, double* variances) {
  const int64_t first = problems.first_row(blockIdx.x);
  const double scale = problems.scales[blockIdx.x];
  double squares = 0;
  for (int feature = threadIdx.x / kWarpSize; feature < rows.n_features;
       feature += blockDim.x / kWarpSize) {
    const auto at = [&](int row) { return rows.read(first + row, scale)(feature); };
    double sum = 0;
#pragma unroll 8
    for (int row = lane_index(); row < problems.n_rows; row += kWarpSize) sum += at(row);
    const double mean = reduce_lanes(sum, Sum{}) / problems.n_rows;
#pragma unroll 8
    for (int row = lane_index(); row < problems.n_rows; row += kWarpSize)
      squares += (at(row) - mean) * (at(row) - mean);
  }
  squares = reduce_block(squares, Sum{});
  if (threadIdx.x == 0) variances[blockIdx.x] = squares / problems.n_rows / rows.n_features;
}
