// Reduces the features of each voxel's points in float64, in an order that depends only on their
// number. A thread takes one channel of a voxel, and its whole warp helps if the voxel has over
// kCrowd points.
#include "common/numbers.cuh"
#include "common/reduce.cuh"

enum Reduction { kMean, kSum, kMax, kFirst };

constexpr int kCrowd = 64;

template <class Real>
__global__ void reduce_points(const Real* features, const int* order, const int* starts,
                              Real* result, int64_t size, int channels, int reduction) {
  const auto combine = [&](double a, double b) {
    return reduction != kMax ? a + b : a < b || b != b ? b : a;
  };
  const auto reduce = [&](int first, int end, int step, int channel) {
    double total = reduction == kMax ? -infinity() : -0.0;
#pragma unroll 4
    for (int at = first; at < end; at += step)
      total = combine(total, widen(features[int64_t(order[at]) * channels + channel]));
    return total;
  };
  for (const int64_t item : grid_stride(ceil_div<int64_t>(size, kWarpSize) * kWarpSize)) {
    Unravel index{min(item, size - 1)};
    const int channel = index.next(channels), first = starts[index.rest];
    const int end = reduction == kFirst ? first + 1 : starts[index.rest + 1];
    const bool crowded = end - first > kCrowd;
    double total = crowded ? 0 : reduce(first, end, 1, channel);
    for (uint32_t left = __ballot_sync(kWholeWarp, crowded && item < size); left;
         left &= left - 1) {
      const int owner = __ffs(left) - 1;
      const auto owners = [&](int value) { return __shfl_sync(kWholeWarp, value, owner); };
      const double share =
          reduce(owners(first) + lane_index(), owners(end), kWarpSize, owners(channel));
      const double shared = reduce_lanes(share, combine);
      if (lane_index() == owner) total = shared;
    }
    Promoted<Real> narrowed;
    narrow(reduction == kMean ? total / (end - first) : total, narrowed);
    if (item < size) result[item] = round_to<Real>(narrowed);
  }
}
