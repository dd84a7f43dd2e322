// SiLU, x / (1 + exp(-x)), within a few units in the last place unless the result is tiny.
#pragma once
#include "common/base.cuh"

constexpr double kLog2E = 1.4426950408889634;

__device__ inline float silu_of(float x) { return __fdividef(x, 1 + exp2f(x * float(-kLog2E))); }
__device__ inline double silu_of(double x) { return x / (1 + exp(-x)); }
