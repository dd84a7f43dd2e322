// Each cluster's weighted sum of rows, in fixed point.
//
// Integer addition is exact, so the sums do not depend on the order of the atomics, and a row that
// changes cluster can be subtracted again without a trace. A sum has `limbs` digits in base `base`:
// enough for the data's whole range, and each with room for all rows without a carry.
#pragma once
#include "common/rows.cuh"

// A row counts as row * scale * shrink, which is at most 1. `digits` is [limb][cluster][feature],
// with one more feature that is always 1 and so sums the weights. `moved` counts the rows that have
// changed cluster.
struct Sums {
  uint64_t* digits;
  uint64_t* moved;
  double base;
  double scale;
  double shrink;
  int limbs;
  int n_clusters;
  int n_features;

  __device__ uint64_t* digit(int limb, int cluster, int feature) const {
    return digits + (int64_t(limb) * n_clusters + cluster) * (n_features + 1) + feature;
  }

  // `value` is in units of the limb's last place. What is left is in those of the next limb.
  __device__ int64_t take_digit(double& value) const {
    constexpr double kRounder = 0x1.8p52;  // Adding it leaves the nearest integer in the low bits.
    const double rounded = value + kRounder;
    value = (value - (rounded - kRounder)) * base;
    return __double_as_longlong(rounded) - __double_as_longlong(kRounder);
  }

  __device__ void add_digit(int limb, int cluster, int feature, int64_t value) const {
    if (value != 0 && limb < limbs) atomicAdd(digit(limb, cluster, feature), uint64_t(value));
  }

  __device__ void add(int cluster, int feature, double value, int limb = 0) const {
    for (; value != 0 && limb < limbs; ++limb) add_digit(limb, cluster, feature, take_digit(value));
  }
};
