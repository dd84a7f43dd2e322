// What both solvers need to know of the stack that they update.
#pragma once

// Stands in for a multiplicative update's denominator of zero, as in scikit-learn. The numerator or
// the value is then zero.
constexpr double kForZero = 0x1p-23;

struct Update {
  double l1;
  double l2;
  double floor;
  int rows;
  int width;
  int pitch;
  int rank;
  int members;
};
