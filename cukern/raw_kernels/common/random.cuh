// Random bits that depend only on a seed and a position, so that any thread can draw any of them.
#pragma once
#include "common/base.cuh"

// That output of the generator SplitMix64.
__device__ inline uint64_t split_mix(uint64_t seed, uint64_t position) {
  uint64_t bits = seed + (position + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}
