// GroupNorm's second pass, which may be in place. A set is an image in NHWC, and a plane in NCHW.
#include "functional/norm/norm.cuh"
#include "functional/norm/partition.cuh"

template <class Real, int kVector>
__global__ void __launch_bounds__(kThreads)
    normalize(const Real* x, const double* statistics, const Real* weight, const Real* bias,
              Real* y, Partition partition, Norm norm) {
  using Vec = Vector<Real, kVector>;
  const ThreadSlice slice(partition);
  if (slice.chunk_rows == 0) return;
  Unravel index{slice.set};
  const int first = norm.channels_last ? slice.column * kVector : index.next(norm.channels);
  const auto* groups =
      (const Statistics*)statistics + index.rest * (norm.channels / norm.group_channels);
  ChannelMap<Real> maps[kVector];
#pragma unroll
  for (int k = 0; k < kVector; ++k)
    maps[k] = k > 0 && !norm.channels_last
                  ? maps[0]
                  : GroupMap<Real>(groups[(first + k) / norm.group_channels])
                        .channel(weight, bias, first + k);
  slice.for_vectors<4>(
      partition, (const Vec*)x,
      [&](const Vec& vec, int64_t at) {
        ((Vec*)y)[at] = round_vector<Real, kVector>(
            [&](int k) { return maps[k](promote(vec.values[k]), norm.activate); });
      },
      [] {});
}
