// The squared lengths of the scaled centers and, if asked for, their transpose, whose rows are
// `pitch` apart. The `origin` is subtracted first, unless that is null. A block owns a center.
#include "common/reduce.cuh"
#include "common/rows.cuh"

template <class Real>
__global__ void measure_centers(DenseRows<double> centers, double scale, const double* origin,
                                double* squares, Real* transposed, int pitch) {
  for (int64_t center = blockIdx.x; center < centers.n_rows; center += gridDim.x) {
    const auto read = centers.read(center, scale);
    double square = 0;
    for (int64_t feature = threadIdx.x; feature < centers.n_features; feature += blockDim.x) {
      const double value = read(feature) - (origin ? origin[feature] * scale : 0);
      square += value * value;
      if (transposed) narrow(value, transposed[feature * pitch + center]);
    }
    square = reduce_block(square, Sum{});
    if (threadIdx.x == 0) squares[center] = square;
  }
}
