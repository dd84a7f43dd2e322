// Writes the product of each pair of components in each row of a factor. The mask of observed
// values times that gives each row's Gram matrix.
#include "nmf/missing/pairs.cuh"

template <class Real>
__global__ void multiply_pairs(const Real* factor, Real* products, int rows, int width, int rank,
                               int pairs_width) {
  for (const int64_t item : grid_stride(int64_t(rows) * pairs_width)) {
    Unravel index{item};
    const int pair = index.next(pairs_width);
    // Half a pair keeps the root clear of whole numbers.
    const int first = int((sqrtf(8.f * pair + 5) - 1) / 2), second = pair - pair_of(first, 0);
    const Real* row = factor + index.rest * width;
    products[item] = first < rank ? row[first] * row[second] : 0;
  }
}
