// The float16 copy of rows or centers that tensor cores read, and the error bound built into it.
//
// Points are first shifted and scaled, and any that is still longer than kFrameRadius is clamped to
// that length. A panel holds `panel_rows` points as [Vec8][point][8]: two Vec8s for each K step of
// 16 features, then one Vec8 of extras. Centers are stored negated. The extras are laid out so that
// the product of a row x and a center c, over all K steps, is the score
//
//   |x|^2 / 2 + |c|^2 / 2 - x.c - (length(x) slack(c) + slack(x) length(c)),
//
// a lower bound on half their squared distance. docs/exactness.md has the proof.
#pragma once
#include "common/rows.cuh"
#include "common/tile.cuh"

constexpr int kRowPanel = 128;
constexpr float kFrameRadius = 0x1p14f;

struct Panels {
  Vec8<Half>* vec8s;
  int n_rows;
  int panel_rows;
  int k_steps;

  __device__ Vec8<Half>& at(int64_t row, int vec8) const {
    const uint32_t panel = uint32_t(row) / panel_rows, within = uint32_t(row) % panel_rows;
    return vec8s[(int64_t(panel) * (2 * k_steps + 1) + vec8) * panel_rows + within];
  }
};

// The extras Vec8 serves as both halves of the last step, so each product in it counts twice.
//
//   row      square[0..2]       units[0..2] / 2    length / 2    slack
//   center   units[0..2] / 2    square[0..2]       -slack        -length / 2
//
// The sum of square[i] units[i] is just under half the squared length.
__device__ constexpr float square_unit(int part) {
  return part == 0 ? 0x1p14f : part == 1 ? 0x1p3f : 0x1p-8f;
}

// A point's terms in the error bound. `length` bounds its length, and `slack` bounds the error that
// it causes for each unit of the other point's length.
struct ErrorTerms {
  float length, slack;

  struct alignas(4) Stored {
    Half first, second;
  };

  __device__ static Stored load(const Vec8<Half>& extras) {
    return *(const Stored*)&extras.values[6];
  }
  __device__ static ErrorTerms of_row(Stored pair) {
    return {2 * to_float(pair.first), to_float(pair.second)};
  }
  __device__ static ErrorTerms of_center(Stored pair) {
    return {-2 * to_float(pair.second), -to_float(pair.first)};
  }
};

// Half the squared distance exceeds the score by at most this. Clamping only brings points closer
// together, so the score of a clamped point is still a lower bound, but gives no upper bound.
__device__ inline float score_shortfall(ErrorTerms x, ErrorTerms c) {
  if (max(x.length, c.length) >= kFrameRadius) return infinity();
  return 2 * (x.length * c.slack + x.slack * c.length) +
         2 * kStepError * (x.length * x.length + c.length * c.length) + 0x1p-20f;
}

// Panels read back as rows, for a fit that keeps no other copy. `unit` undoes the scaling. The
// factors were applied in packing, and are kept to tell which rows have no direction.
struct PackedRows {
  const Vec8<Half>* vec8s;
  const double* origin;
  const double* factors;
  double unit;
  int n_rows;
  int n_features;

  struct Reader {
    const Vec8<Half>* vec8s;
    const double* origin;
    double unit, scale;

    __device__ double operator()(int feature) const {
      const Half stored = vec8s[int64_t(feature / 8) * kRowPanel].values[feature % 8];
      return fma(widen(stored), unit, origin[feature] * scale);
    }
  };

  __device__ Reader read(int64_t row, double scale) const {
    if (row_factor(factors, row) == 0) scale = 0;
    const int64_t panel_size = (2 * ceil_div(n_features, kAtomK) + 1) * int64_t(kRowPanel);
    return {vec8s + row / kRowPanel * panel_size + row % kRowPanel, origin, unit * scale, scale};
  }

  template <int kLanes, class Visit>
  __device__ void for_stored(int64_t row, double scale, Visit visit) const {
    const auto reader = read(row, scale);
    for (int feature = threadIdx.x % kLanes; feature < n_features; feature += kLanes)
      visit(feature, reader(feature));
  }
};
