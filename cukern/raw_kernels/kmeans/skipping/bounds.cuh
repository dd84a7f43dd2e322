// Hamerly's bounds. For each row, `upper` is at least the distance to its own center, and `lower`
// is at most that to any other. They are in the units of the panels. docs/exactness.md has the
// proof.
#pragma once
#include "common/numbers.cuh"

// Both pointers are null where no bounds are kept.
struct Bounds {
  float* upper;
  float* lower;
  double zoom;

  // Converts a scaled squared distance.
  __device__ float in_frame(double square) const { return float(square * zoom * zoom); }
};

// These factors move a float32 result past the error of the few operations that made it.
constexpr float kRoundedUp = 1 + 0x1p-21f, kRoundedDown = 1 - 0x1p-21f;

__device__ inline float distance_above(float square) {
  return sqrtf(square) * kRoundedUp + 0x1p-30f;
}

__device__ inline float distance_below(float square) {
  return sqrtf(fminf(fmaxf(square, 0), 0x1p100f)) * kRoundedDown;
}
