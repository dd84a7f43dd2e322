// All of GroupNorm in one launch, for small groups. A block reads its group three times: for the
// mean, for the variance, and to normalize it, which may be in place.
#include "common/reduce.cuh"
#include "functional/norm/norm.cuh"

// The most values that a thread may sum in float32.
constexpr int kLongestRun = 64;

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
    const auto pivot = promote(x[image + int64_t(first) * (norm.channels_last ? 1 : pixels)]);
    // The second sum also corrects the rounding of the center.
    const auto measure = [&](auto zero) {
      auto sum = zero, rest = zero, squares = zero;
      for_values([&](decltype(zero) value, int, int64_t) { sum += value - pivot; });
      const auto center = pivot + reduce_block(sum, Sum{}) / count;
      for_values([&](decltype(zero) value, int, int64_t) {
        rest += value - center, squares += (value - center) * (value - center);
      });
      const auto offset = reduce_block(rest, Sum{}) / count;
      const auto variance = reduce_block(squares, Sum{}) / count - offset * offset;
      return Vector<double, 2>{{double(center) + offset, variance < 0 ? 0 : variance}};
    };
    const bool is_short = suits_float32<Real>(norm.eps) && count <= kLongestRun * blockDim.x;
    auto found = is_short ? measure(0.f) : Vector<double, 2>{{0, infinity()}};
    if (!is_finite(found.values[1])) found = measure(0.0);
    const GroupMap<Real> of_group(Statistics::of(found.values[0], found.values[1], norm.eps));
    for_values([&](Promoted<Real> value, int channel, int64_t at) {
      y[at] = round_to<Real>(of_group.channel(weight, bias, channel)(value, norm.activate));
    });
  }
}
