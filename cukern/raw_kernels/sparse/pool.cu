// The mean or the maximum of the inputs that each output has, or zeros if it has none. A NaN wins.
// `counts` is optional, and gets how many those are.
#include "sparse/pool.cuh"

template <class Real, int kLength>
__global__ void pool(const Real* x, const int* rows, const int* masks, const int* turns, Real* y,
                     int* counts, int outputs, int channels, BandLayout layout, int pooling) {
  for_members<kLength>(
      rows, masks, turns, outputs, channels, layout, [&](Member member, int channel) {
        Promoted<Real> found[kLength] = {};
        int count = 0;
        member.for_inputs([&](int64_t input) {
          const auto run = read_run<kLength, true>(x + input * channels + channel, 1, kLength);
          const bool is_first = ++count == 1 && pooling == kMax;
#pragma unroll
          for (int k = 0; k < kLength; ++k) {
            const auto value = promote(run.values[k]);
            const bool wins = is_first || value > found[k] || value != value;
            found[k] = pooling == kMean ? found[k] + value : wins ? value : found[k];
          }
        });
        const auto result = [&](int k) {
          return pooling == kMean ? found[k] / max(count, 1) : found[k];
        };
        write_run<true>(y + member.output() * channels + channel, 1, kLength,
                        round_run<Real, kLength>(result));
        if (counts && channel == 0) counts[member.output()] = count;
      });
}
