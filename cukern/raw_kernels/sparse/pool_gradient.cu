// The gradient of pool.cu's input, over the bands of the reversed map. With `counts` it is that of
// the mean. Otherwise every input that equals a maximum gets the whole of its gradient.
#include "sparse/pool.cuh"

template <class Real, int kLength>
__global__ void pool_gradient(const Real* x, const Real* y, const int* counts, const Real* dy,
                              const int* rows, const int* masks, const int* turns, Real* dx,
                              int inputs, int channels, BandLayout layout) {
  for_members<kLength>(
      rows, masks, turns, inputs, channels, layout, [&](Member member, int channel) {
        const auto read = [&](const Real* values, int64_t row, bool wanted) {
          return read_run<kLength, true>(values + (wanted ? row * channels + channel : 0), 1,
                                         wanted);
        };
        const auto own = read(x, member.output(), !counts);
        Promoted<Real> sums[kLength] = {};
        member.for_inputs([&](int64_t row) {
          const auto gradient = read(dy, row, true), pooled = read(y, row, !counts);
          const int count = counts ? counts[row] : 1;
#pragma unroll
          for (int k = 0; k < kLength; ++k)
            if (promote(own.values[k]) == promote(pooled.values[k]))
              sums[k] += promote(gradient.values[k]) / count;
        });
        write_run<true>(dx + member.output() * channels + channel, 1, kLength,
                        round_run<Real, kLength>([&](int k) { return sums[k]; }));
      });
}
