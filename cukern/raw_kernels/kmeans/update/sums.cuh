// Each cluster's weighted sum of rows, in fixed point.
//
// Integer addition is exact. So the sums do not depend on the order of the atomics, and a row that
// changes cluster can be subtracted exactly. A sum has `limbs` digits in base `base`. Together they
// cover the data's whole range, and each has enough headroom to add all rows without a carry.
#pragma once
#include "common/rows.cuh"

// Returns the integer nearest to `value`, and leaves the remainder there. `value` is at most 2^50
// in magnitude.
__device__ inline int64_t take_digit(double& value) {
  constexpr double kRounder = 0x1.8p52;  // Adding it leaves that integer in the low bits.
  const double rounded = value + kRounder;
  value -= rounded - kRounder;
  return __double_as_longlong(rounded) - __double_as_longlong(kRounder);
}

// Rows are multiplied by `unit`, which brings every value to at most 1. `digits` is laid out as
// [limb][cluster][feature], with one extra feature that is always 1 and so sums the weights.
// `moved` counts the rows that have changed cluster.
struct Sums {
  uint64_t* digits;
  uint64_t* moved;
  double base;
  double unit;
  int limbs;
  int n_clusters;
  int n_features;

  __device__ uint64_t* digit(int limb, int cluster, int feature) const {
    return digits + int64_t(limb) * n_clusters * (n_features + 1) + feature +
           uint64_t(uint32_t(cluster)) * uint32_t(n_features + 1);
  }

  // `value` is in units of the first limb's last place. Anything below the last limb is rounded
  // away.
  __device__ void add(int cluster, int feature, double value) const {
#pragma unroll 1
    for (int limb = 0; value != 0 && limb < limbs; ++limb, value *= base)
      if (const int64_t taken = take_digit(value))
        atomicAdd(digit(limb, cluster, feature), uint64_t(taken));
  }

  // A warp moves one row between clusters. If `leaves` is negative, the row is only added.
  template <class Rows>
  __device__ void move_row(const Rows& rows, int64_t row, double weight, int joins,
                           int leaves) const {
    const auto move = [&](int feature, double value) {
      value = __dmul_rn(value, weight * base);
      add(joins, feature, value);
      if (leaves >= 0) add(leaves, feature, -value);
    };
    if (n_features > 0) rows.template for_stored<kWarpSize>(row, unit, move);
    if (lane_index() == 0) move(n_features, 1);
  }
};
