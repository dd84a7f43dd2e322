// One over each row's length, or 0 for a row too short to have one. Eight lanes own a row.
#include "common/reduce.cuh"
#include "common/rows.cuh"

constexpr int kLanes = 8;

template <class Element, class Visit>
__device__ inline void for_own_features(const DenseRows<Element>& rows, int64_t row, double scale,
                                        Visit visit) {
  rows.template for_stored<kLanes>(row, scale, visit);
}

// Each lane takes the features that it would in a dense row, so both storages give the same bits.
template <class Element, class Visit>
__device__ inline void for_own_features(const CsrRows<Element>& rows, int64_t row, double scale,
                                        Visit visit) {
  rows.template for_stored<1>(row, scale, [&](int feature, double x) {
    if (feature % kLanes == threadIdx.x % kLanes) visit(feature, x);
  });
}

template <class Rows>
__global__ void inverse_lengths(Rows rows, double* inverses) {
  for (int64_t row : grid_stride<kLanes>(rows.n_rows)) {
    double greatest = 0, square = 0;
    for_own_features(rows, row, 1, [&](int, double x) { greatest = max(greatest, fabs(x)); });
    greatest = reduce_lanes<kLanes>(greatest, Max{});
    const double scale = greatest > 0x1p400 ? 0x1p-600 : greatest < 0x1p-400 ? 0x1p600 : 1;
    for_own_features(rows, row, scale, [&](int, double x) { square = fma(x, x, square); });
    const double inverse = scale / sqrt(reduce_lanes<kLanes>(square, Sum{}));
    if (threadIdx.x % kLanes == 0) inverses[row] = inverse < infinity() ? inverse : 0;
  }
}
