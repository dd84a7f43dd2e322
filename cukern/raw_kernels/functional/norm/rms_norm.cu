// RMSNorm over the channels. A team of lanes takes one unit, which is a pixel if the channels are
// last, and otherwise kVector neighboring pixels. It reads the unit twice: for the squares, and to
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
  bool channels_last;
  bool activate;
};

// A sum of squares in three units. At least one of them neither overflows nor underflows, so no
// card needs float64 for narrower values.
template <class Value>
struct Squares {
  static constexpr Value kUp = sizeof(Value) == 8 ? 0x1p600 : 0x1p80, kDown = 1 / kUp;
  Value plain, enlarged, reduced;

  __device__ static Squares of(Value value) {
    const Value up = value * kUp, down = value * kDown;
    return {value * value, up * up, down * down};
  }

  __device__ void operator+=(Squares other) {
    plain += other.plain, enlarged += other.enlarged, reduced += other.reduced;
  }

  __device__ Squares of_lane(int bit) const {
    return {__shfl_xor_sync(kWholeWarp, plain, bit), __shfl_xor_sync(kWholeWarp, enlarged, bit),
            __shfl_xor_sync(kWholeWarp, reduced, bit)};
  }

  // The factor that suits the values, and their L2 norm once they are multiplied by it.
  __device__ Value unit() const { return plain < kDown ? kUp : plain < kUp ? 1 : kDown; }
  __device__ Value norm() const {
    const Value sum = plain < kDown ? enlarged : plain < kUp ? plain : reduced;
    if constexpr (sizeof(Value) == 8)
      return sqrt(sum);
    else
      return sqrtf(sum);
  }
};

template <class Real, int kVector, class Gain>
__global__ void rms_norm(const Real* x, const Gain* weight, Real* y, Pixels shape) {
  using Value = Promoted<Real>;
  const bool last = shape.channels_last;
  const int teams = kWarpSize / shape.lanes, vectors = shape.channels / (last ? kVector : 1);
  const int team = last ? lane_index() / shape.lanes : lane_index() % teams;
  const int member = last ? lane_index() % shape.lanes : lane_index() / teams;
  const int64_t stride = last ? kVector : shape.pixels;
  const Value eps = shape.eps, root = shape.root;

  for (const int64_t item : grid_stride<kWarpSize>(ceil_div(shape.units, int64_t(teams)))) {
    const int64_t unit = item * teams + team, pixel = unit * kVector;
    const int64_t first =
        last ? unit * shape.channels : pixel / stride * stride * (shape.channels - 1) + pixel;
    const int end = unit < shape.units ? vectors : 0;

    Squares<Value> sums[kVector] = {};
#pragma unroll 4
    for (int i = member; i < end; i += shape.lanes) {
      const auto vec = load_vector<kVector, true>(x + first + i * stride, 1, kVector);
#pragma unroll
      for (int k = 0; k < kVector; ++k) sums[k] += Squares<Value>::of(promote(vec.values[k]));
    }
#pragma unroll
    for (int k = 1; k < kVector; ++k)
      if (last) sums[0] += sums[k];

    Value units[kVector], scales[kVector];
#pragma unroll
    for (int k = 0; k < kVector; ++k) {
      if (last && k > 0) {
        units[k] = units[0], scales[k] = scales[0];
        continue;
      }
      for (int bit = 1; bit < shape.lanes; bit *= 2)
        sums[k] += sums[k].of_lane(last ? bit : bit * teams);
      units[k] = sums[k].unit();
      const Value norm = sums[k].norm(), least = eps * units[k];
      scales[k] = root / (norm < least ? least : norm);
    }

#pragma unroll 2
    for (int i = member; i < end; i += shape.lanes) {
      const auto vec = load_vector<kVector, true>(x + first + i * stride, 1, kVector);
      const auto gains = last && weight ? load_vector<kVector, true>(weight + i * kVector, 1, 1)
                                        : Vector<Gain, kVector>{};
      const Value gain = !last && weight ? promote(weight[i]) : 1;
      const auto scaled = round_vector<Real, kVector>([&](int k) {
        const Value value = promote(vec.values[k]) * units[k] * scales[k] *
                            (last && weight ? promote(gains.values[k]) : gain);
        return shape.activate ? silu_of(value) : value;
      });
      store_vector<true>(y + first + i * stride, 1, kVector, scaled);
    }
  }
}
