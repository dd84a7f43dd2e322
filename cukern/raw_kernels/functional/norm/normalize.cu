// GroupNorm's second pass, which may be in place. A set is an image in NHWC, and a plane in NCHW.
#include "functional/norm/norm.cuh"
#include "functional/norm/partition.cuh"

template <class Real, int kVector>
__global__ void __launch_bounds__(kWalkThreads)
    normalize(const Real* x, const double* statistics, const Real* weight, const Real* bias,
              Real* y, Walk walk, Norm norm) {
  using Run = Vector<Real, kVector>;
  const Walker walker(walk);
  if (walker.chunk_rows == 0) return;
  Digits digits{walker.set};
  const int first = norm.channels_last ? walker.column * kVector : digits.next(norm.channels);
  const auto* groups =
      (const Statistics*)statistics + digits.rest * (norm.channels / norm.group_channels);
  ChannelMap<Real> maps[kVector];
#pragma unroll
  for (int k = 0; k < kVector; ++k)
    maps[k] = k > 0 && !norm.channels_last
                  ? maps[0]
                  : ChannelMap<Real>::of(groups[(first + k) / norm.group_channels], weight, bias,
                                         first + k);
  walker.for_vectors<4>(walk, (const Run*)x, [&](const Run& run, int64_t at) {
    ((Run*)y)[at] = round_run<Real, kVector>(
        [&](int k) { return maps[k](promote(run.values[k]), norm.activate); });
  });
}
