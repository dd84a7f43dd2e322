// Copies features, and fills the spare row of each shared cell with the sum or the maximum of its
// rows, in their order. NaN propagates. A thread owns a vector of channels of one row.
#include "sparse/accumulate.cuh"
#include "sparse/maps/shared_cells.cuh"

template <class Real, int kLength>
__global__ void merge_rows(const Real* x, Real* merged, int channels, bool takes_max,
                           SharedCells shared) {
  const int64_t rows = shared.n_rows + shared.spare_rows();
  for (const int64_t item : grid_stride(rows * (channels / kLength))) {
    Unravel index{item};
    const int channel = index.next(channels / kLength) * kLength,
              spare = index.rest - shared.n_rows;
    const auto read = [&](int64_t row) {
      return load_vector<kLength, true>(x + row * channels + channel, 1, kLength);
    };
    Real* to = merged + item * kLength;
    if (spare < 0) {
      store_vector<true>(to, 1, kLength, read(index.rest));
      continue;
    }
    Promoted<Real> found[kLength] = {};
    for (int i = 0; i < shared.sizes[spare]; ++i)
      accumulate<Real>(found, read(shared.order[shared.starts[spare] + i]), takes_max, i == 0);
    store_vector<true>(to, 1, kLength,
                       round_vector<Real, kLength>([&](int k) { return found[k]; }));
  }
}
