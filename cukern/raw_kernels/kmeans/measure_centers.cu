// What sparse rows need to know of the scaled centers: their squared lengths and, if asked for,
// their transpose. A block owns a center.
#include "common/reduce.cuh"
#include "common/rows.cuh"

__global__ void measure_centers(DenseRows<double> centers, double scale, double* squares,
                                double* transposed) {
  for (int64_t center = blockIdx.x; center < centers.n_rows; center += gridDim.x) {
    const auto read = centers.read(center, scale);
    double square = 0;
    for (int64_t feature = threadIdx.x; feature < centers.n_features; feature += blockDim.x) {
      const double value = read(feature);
      square += value * value;
      if (transposed) transposed[feature * centers.n_rows + center] = value;
    }
    square = reduce_block(square, Sum{});
    if (threadIdx.x == 0) squares[center] = square;
  }
}
