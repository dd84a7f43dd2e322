// Packs rows or centers as float16 panels, with the extras that bound their rounding error (see
// panels.cuh). A quad owns a point, and each of its lanes takes every fourth Vec8.
#include "kmeans/distance.cuh"
#include "kmeans/panels.cuh"

constexpr float kLeastNormalHalf = 0x1p-14f;
constexpr float kGreatestHalf = 65504;

// No result is subnormal, because the tensor cores' error bound holds only for normal operands.
template <class Real>
__device__ inline Half round_near(Real value) {
  return max(value, -value) < kLeastNormalHalf ? Half{} : to_half(float(value));
}

__device__ inline Half round_down(double size) {
  Half result = round_near(size);
  result.bits -= widen(result) > size;
  return result;
}

__device__ inline Half round_up(double size) {
  Half result = round_near(max(size, double(kLeastNormalHalf)));
  result.bits += widen(result) < size;
  return result;
}

__device__ inline Half negated(Half value) { return {uint16_t(value.bits ^ 0x8000)}; }

// What the scores stand for. Unless they are `bounded`, they are estimates and not lower bounds.
// With a `least_square` above every center's own, they rank the centers by their inner products.
struct Scoring {
  double least_square;
  bool bounded;
};

// `square` is the point's squared length, and `lost` is the squared length of its rounding error.
__device__ inline Vec8<Half> make_extras(double square, double lost, int k_steps, Scoring scoring,
                                         bool is_center, bool is_padding) {
  const double length = (sqrt(square) + sqrt(lost)) * (1 + 0x1p-10);
  const Half half_length = round_up(length / 2);
  const double error = sqrt(lost) + (k_steps + 2) * kStepError * length / 2;
  const Half slack = scoring.bounded ? round_up(error * (1 + 0x1p-7)) : Half{};
  const double share = scoring.bounded ? 1 - 2.0 * kStepError : 1;
  // Padding centers are put further away than any two real points can be.
  double rest = is_center && is_padding ? kGreatestHalf * square_unit(0)
                                        : max(square, scoring.least_square) / 2 * share;
  Vec8<Half> extras;
#pragma unroll
  for (int part = 0; part < 3; ++part) {
    const Half digit = round_down(rest / square_unit(part)), unit = to_half(square_unit(part) / 2);
    rest -= widen(digit) * square_unit(part);
    extras.values[part] = is_center ? unit : digit;
    extras.values[part + 3] = is_center ? digit : unit;
  }
  extras.values[6] = is_center ? negated(slack) : half_length;
  extras.values[7] = is_center ? negated(half_length) : slack;
  return extras;
}

constexpr int kQuad = 4, kWarpPoints = kWarpSize / kQuad;

// The squared lengths of a point and of its rounding error.
struct Lengths {
  double square = 0, lost = 0;
};

// A quad packs shifted(feature) * zoom as one point.
//
// With `split`, a value becomes a high and a low part, and K is three times as long: [low, high,
// high] for rows and [high, low, high] for centers. The large products come last, so that the small
// ones are accumulated with a small error.
template <class Shifted, class Real>
__device__ inline Lengths pack_point(const Panels& panels, int64_t point, int vec8s,
                                     Shifted shifted, Real zoom, bool is_center, bool split) {
  const auto as_real = [](Half value) -> Real { return to_float(value); };
  double square = 0;
  Real lost = 0;
  for (int vec8 = threadIdx.x % kQuad; vec8 < vec8s; vec8 += kQuad) {
    Real values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = shifted(vec8 * 8 + i) * (is_center ? -zoom : zoom);
    Vec8<Half> high, low;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      high.values[i] = round_near(values[i]);
      Real rest = values[i] - as_real(high.values[i]);
      if (split) low.values[i] = round_near(rest), rest -= as_real(low.values[i]);
      lost += rest * rest;
    }
    const auto two = [&](int i) { return values[i] * values[i] + values[i + 1] * values[i + 1]; };
    square += (two(0) + two(2)) + (two(4) + two(6));
    if (split) {
      panels.at(point, vec8 + (is_center ? vec8s : 0)) = low;
      panels.at(point, vec8 + (is_center ? 0 : vec8s)) = high;
    }
    panels.at(point, vec8 + (split ? 2 * vec8s : 0)) = high;
  }
  return {reduce_lanes<kQuad>(square, Sum{}), reduce_lanes<kQuad>(lost, Sum{})};
}

// Packs (row * scale - origin * scale) * zoom, for the rows in `picked`, or for the first rows if
// that is null. Picked rows wrap around, as undecided.cuh lists them, and kNowhere gives padding.
//
// A quad packs `rounds` points in turn, at most kQuad, and then its lanes make their extras at
// once.
//
// With kInFloat32, dense rows are shifted in float32, and dynamic shared memory holds the origin.
// A point is packed again in float64 if it may have to be clamped, or if its factor is extreme or
// brings it so near the origin that the shift has lost bits.
template <class Rows, bool kInFloat32>
__global__ void pack(Rows rows, const int* picked, const double* origin, double scale, double zoom,
                     Panels panels, int padded_rows, int rounds, Scoring scoring, bool is_center,
                     bool split) {
  const int k_steps = ceil_div(rows.n_features, kAtomK), quad_lane = threadIdx.x % kQuad;
  auto* origin_pairs = (FloatPair*)dynamic_shared();
  if constexpr (kInFloat32) {
    for (int feature = threadIdx.x; feature < rows.n_features; feature += blockDim.x)
      origin_pairs[feature] = FloatPair::of(origin[feature]);
    __syncthreads();
  }
  for (int64_t batch : grid_stride<kWarpSize>(ceil_div(padded_rows, rounds * kWarpPoints))) {
    const int64_t first = batch * rounds * kWarpPoints + lane_index() / kQuad;
    int64_t own_point = kNowhere;
    Lengths own;
    bool own_is_padding = false;
    for (int round = 0; round < rounds && first + round * kWarpPoints < padded_rows; ++round) {
      const int64_t point = first + round * kWarpPoints;
      int row = point >= panels.n_rows ? kNowhere : picked ? picked[point] : point;
      if (row >= rows.n_rows) row %= rows.n_rows;
      const auto read = rows.read(max(row, 0), scale);
      const int n_features = row == kNowhere ? 0 : rows.n_features;
      const auto shifted = [&](int feature) {
        return feature < n_features ? read(feature) - origin[feature] * scale : 0;
      };
      Lengths lengths;
      bool is_packed = false;
      if constexpr (kInFloat32) {
        const FloatPair factor = FloatPair::of(row_factor(rows.factors, max(row, 0)));
        const auto quickly_shifted = [&](int feature) {
          if (feature >= n_features) return 0.f;
          const float value = promote(read.values[feature]);
          const auto [high, low] = origin_pairs[feature];
          return fmaf(value, factor.high, -high) + fmaf(value, factor.low, -low);
        };
        const float stretch = scale * zoom, least = rows.factors ? 0x1p-21f * stretch : 0;
        lengths =
            pack_point(panels, point, 2 * k_steps, quickly_shifted, stretch, is_center, split);
        is_packed = factor.high > 0x1p-60f && factor.high < 0x1p60f &&
                    lengths.square >= least * least &&
                    lengths.square < 0.999 * kFrameRadius * kFrameRadius;
      }
      if (!is_packed)
        lengths = pack_point(panels, point, 2 * k_steps, shifted, zoom, is_center, split);
      if (lengths.square > double(kFrameRadius) * kFrameRadius) {
        double square = 0;
#pragma unroll 1
        for (int feature = quad_lane; feature < n_features; feature += kQuad)
          square += shifted(feature) * shifted(feature);
        const double clamping = kFrameRadius / sqrt(reduce_lanes<kQuad>(square, Sum{}));
        lengths = pack_point(panels, point, 2 * k_steps, shifted, clamping, is_center, split);
      }
      if (round == quad_lane) own_point = point, own = lengths, own_is_padding = row == kNowhere;
    }
    if (own_point != kNowhere)
      panels.at(own_point, 2 * panels.k_steps) =
          make_extras(own.square, own.lost, k_steps, scoring, is_center, own_is_padding);
  }
}
