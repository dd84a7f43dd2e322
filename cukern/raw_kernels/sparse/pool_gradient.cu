// The gradient of pool.cu's input, over the reversed map. With `counts` it is the gradient of the
// mean. Otherwise every input that equals a maximum gets that maximum's whole gradient.
#include "sparse/pool.cuh"

template <class Real, int kLength>
__global__ void pool_gradient(const Real* x, const Real* y, const int* counts, const Real* dy,
                              const int* rows, const int* masks, const int* tile_order, Real* dx,
                              int inputs, int channels, MapLayout layout) {
  for_map_rows<kLength>(
      rows, masks, tile_order, inputs, channels, layout, [&](MapRow map_row, int channel) {
        const auto read = [&](const Real* values, int64_t row, bool wanted) {
          return load_vector<kLength, true>(values + (wanted ? row * channels + channel : 0), 1,
                                            wanted);
        };
        const auto own = read(x, map_row.output(), !counts);
        Promoted<Real> sums[kLength] = {};
        map_row.for_inputs([&](int64_t row) {
          const auto gradient = read(dy, row, true), pooled = read(y, row, !counts);
          const int count = counts ? counts[row] : 1;
#pragma unroll
          for (int k = 0; k < kLength; ++k)
            if (promote(own.values[k]) == promote(pooled.values[k]))
              sums[k] += promote(gradient.values[k]) / count;
        });
        store_vector<true>(dx + map_row.output() * channels + channel, 1, kLength,
                           round_vector<Real, kLength>([&](int k) { return sums[k]; }));
      });
}
