// The mean or the maximum of each output's inputs, or zeros if it has none. NaN propagates.
// `counts` may be null, and gets each output's number of inputs. Rows from `inputs` on stand for as
// many as `sizes` says (see shared_cells.cuh).
#include "sparse/accumulate.cuh"
#include "sparse/pool.cuh"

template <class Real, int kLength>
__global__ void pool(const Real* x, const int* rows, const int* masks, const int* tile_order,
                     const int* sizes, Real* y, int* counts, int inputs, int outputs, int channels,
                     MapLayout layout, int pooling) {
  for_map_rows<kLength>(
      rows, masks, tile_order, outputs, channels, layout, [&](MapRow map_row, int channel) {
        Promoted<Real> found[kLength] = {};
        int count = 0;
        map_row.for_inputs([&](int64_t input) {
          const auto vec = load_vector<kLength, true>(x + input * channels + channel, 1, kLength);
          accumulate<Real>(found, vec, pooling != kMean, count == 0 && pooling == kMax);
          count += input < inputs ? 1 : sizes[input - inputs];
        });
        const auto result = [&](int k) {
          return pooling == kMean ? found[k] / max(count, 1) : found[k];
        };
        store_vector<true>(y + map_row.output() * channels + channel, 1, kLength,
                           round_vector<Real, kLength>(result));
        if (counts && channel == 0) counts[map_row.output()] = count;
      });
}
