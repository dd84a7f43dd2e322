// RMSNorm over the channels. A team of lanes takes one unit, which is a pixel if the channels are
// last, and otherwise kVector neighboring pixels. It reads the unit for the squares, and again to
// scale it, which may be in place.
#include "common/vectors.cuh"
#include "functional/activation.cuh"

struct Pixels {
  int64_t units;
  int64_t pixels;  // In each image.
  double eps;
  double root;  // The square root of the number of channels, without any that are padding.
  int channels;
  int lanes;  // In a team.
  bool activate;
};

// The factor to apply to values whose squares add up to `sum`, so that those neither overflow nor
// underflow. With it, no card needs float64 for narrower values.
template <class Value>
__device__ inline Value factor_for(Value sum) {
  constexpr Value kUp = sizeof(Value) == 8 ? 0x1p600 : 0x1p80, kDown = 1 / kUp;
  return sum < kDown ? kUp : sum < kUp ? 1 : kDown;
}

__device__ inline float root_of(float sum) { return sqrtf(sum); }
__device__ inline double root_of(double sum) { return sqrt(sum); }

template <class Real, int kVector, class Gain, bool kChannelsLast>
__global__ void rms_norm(const Real* x, const Gain* weight, Real* y, Pixels shape) {
  using Value = Promoted<Real>;
  constexpr int kPixels = kChannelsLast ? 1 : kVector, kChannels = kVector / kPixels;
  const int teams = kWarpSize / shape.lanes, vectors = shape.channels / kChannels;
  const int team = kChannelsLast ? lane_index() / shape.lanes : lane_index() % teams;
  const int member = kChannelsLast ? lane_index() % shape.lanes : lane_index() / teams;
  const int64_t stride = kChannelsLast ? kVector : shape.pixels;
  const Value eps = shape.eps, root = shape.root;

  for (const int64_t item : grid_stride<kWarpSize>(ceil_div(shape.units, int64_t(teams)))) {
    const int64_t unit = item * teams + team, pixel = unit * kPixels;
    const int64_t first = kChannelsLast ? unit * shape.channels
                                        : pixel / stride * stride * (shape.channels - 1) + pixel;
    const int end = unit < shape.units ? vectors : 0;

    Value sums[kPixels], factors[kPixels];
    const auto add_squares = [&] {
      Value parts[kVector] = {};
#pragma unroll 4
      for (int i = member; i < end; i += shape.lanes) {
        const auto vec = load_vector<kVector, true>(x + first + i * stride, 1, kVector);
#pragma unroll
        for (int k = 0; k < kVector; ++k) {
          const Value value = promote(vec.values[k]) * factors[k % kPixels];
          parts[k] += value * value;
        }
      }
#pragma unroll
      for (int k = 0; k < kVector; ++k)
        sums[k % kPixels] = k < kPixels ? parts[k] : sums[k % kPixels] + parts[k];
      for (int bit = 1; bit < shape.lanes; bit *= 2)
#pragma unroll
        for (Value& sum : sums)
          sum += __shfl_xor_sync(kWholeWarp, sum, kChannelsLast ? bit : bit * teams);
    };
#pragma unroll
    for (Value& factor : factors) factor = 1;
    add_squares();
    bool is_extreme = false;
#pragma unroll
    for (int k = 0; k < kPixels; ++k) is_extreme |= (factors[k] = factor_for(sums[k])) != 1;
    if (__ballot_sync(kWholeWarp, is_extreme)) add_squares();

    Value scales[kPixels];
#pragma unroll
    for (int k = 0; k < kPixels; ++k) {
      const Value norm = root_of(sums[k]), least = eps * factors[k];
      scales[k] = root / (norm < least ? least : norm);
    }
#pragma unroll 2
    for (int i = member; i < end; i += shape.lanes) {
      const auto vec = load_vector<kVector, true>(x + first + i * stride, 1, kVector);
      const auto gains = weight ? load_vector<kChannels, true>(weight + i * kChannels, 1, 1)
                                : round_vector<Gain, kChannels>([](int) { return Value(1); });
      const auto scaled = round_vector<Real, kVector>([&](int k) {
        const Value value = promote(vec.values[k]) * factors[k % kPixels] * scales[k % kPixels] *
                            promote(gains.values[k % kChannels]);
        return shape.activate ? silu_of(value) : value;
      });
      store_vector<true>(y + first + i * stride, 1, kVector, scaled);
    }
  }
}
