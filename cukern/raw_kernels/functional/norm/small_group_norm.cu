// All of GroupNorm in one launch, for small groups. A block reads its group three times: for the
// mean, for the variance, and to normalize it, which may be in place.
#include "common/reduce.cuh"
#include "functional/norm/norm.cuh"

template <class Real>
__global__ void small_group_norm(const Real* x, const Real* weight, const Real* bias, Real* y,
                                 int64_t all_groups, Norm norm) {
  const int pixels = norm.pixels, count = pixels * norm.group_channels;
  for (int64_t group = blockIdx.x; group < all_groups; group += gridDim.x) {
    Unravel index{group};
    const int first = index.next(norm.channels / norm.group_channels) * norm.group_channels;
    const int64_t image = index.rest * norm.channels * pixels;
    const auto for_values = [&](auto visit) {
      for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const int inner = norm.channels_last ? norm.group_channels : pixels;
        const int64_t channel = first + (norm.channels_last ? i % inner : i / inner);
        const int64_t at =
            image + (norm.channels_last ? int64_t(i / inner) * norm.channels + channel
                                        : channel * pixels + i % inner);
        visit(promote(x[at]), channel, at);
      }
    };
    const double pivot = promote(x[image + int64_t(first) * (norm.channels_last ? 1 : pixels)]);
    double sum = 0, squares = 0;
    for_values([&](double value, int, int64_t) { sum += value - pivot; });
    const double mean = pivot + reduce_block(sum, Sum{}) / count;
    for_values([&](double value, int, int64_t) { squares += (value - mean) * (value - mean); });
    const auto statistics = Statistics::of(mean, reduce_block(squares, Sum{}) / count, norm.eps);
    for_values([&](Promoted<Real> value, int channel, int64_t at) {
      const auto map = ChannelMap<Real>::of(statistics, weight, bias, channel);
      y[at] = round_to<Real>(map(value, norm.activate));
    });
  }
}
