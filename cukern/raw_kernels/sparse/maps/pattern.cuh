// A row's pattern says in which of the 26 directions it has neighbors. Sorting rows by it brings
// together those that use the same taps, so that a tile can skip the others.
#pragma once
#include "common/reduce.cuh"

struct Window {
  int depth;
  int height;
  int width;

  __device__ int taps() const { return depth * height * width; }
};

// A tap's place along each axis of the kernel, counted from the center.
struct Tap {
  int number, d, h, w;

  __device__ Tap(Window window, uint32_t number)
      : number(number),
        d(number / window.width / window.height - window.depth / 2),
        h(number / window.width % window.height - window.height / 2),
        w(number % window.width - window.width / 2) {}

  // Corners are the most often empty, then edges, so they get the bits that count the most.
  __device__ uint32_t direction() const {
    constexpr uint32_t kFaces = 0x0415410, kEdges = 0x2aa8aaa, kCorners = 0x5140145;
    const auto side = [](int place) { return (place >= 0) + (place > 0); };
    const int sector = side(d) * 9 + side(h) * 3 + side(w), axes = (d != 0) + (h != 0) + (w != 0);
    const uint32_t kind = axes == 1 ? kFaces : axes == 2 ? kEdges : kCorners;
    const int first = axes == 1 ? 0 : axes == 2 ? 6 : 18;
    return axes ? 1u << (first + __popc(kind >> sector) - 1) : 0;
  }
};

// Reads a pattern as a Gray code, so that patterns with neighboring keys differ in few directions.
__device__ inline int sort_key(uint32_t pattern) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) pattern ^= pattern >> step;
  return pattern;
}

// Writes a table of neighbors and each row's key. A lane takes a tap, for which lookup(tap) returns
// the function from a row to its neighbor. The grid must leave a warp fewer than 32 rows.
template <class Lookup>
__device__ inline void fill_table(Window window, int count, int* rows, int* keys, Lookup lookup) {
  const int warps = blockDim.x / kWarpSize, share = count / (gridDim.x * warps) + 1;
  const int first = (blockIdx.x * warps + threadIdx.x / kWarpSize) * share;
  const int end = min(first + share, count), own = first + lane_index(), taps = window.taps();
  if (first >= end) return;
  uint32_t pattern = 0;
  for (int done = 0; done < taps; done += kWarpSize) {
    const Tap tap(window, min(done + lane_index(), taps - 1));  // Spare lanes repeat the last.
    const uint32_t direction = tap.direction();
    const auto neighbor_of = lookup(tap);
    int* entry = rows + int64_t(first) * taps + tap.number;
    for (int row = first; row < end; ++row, entry += taps) {
      const int neighbor = *entry = neighbor_of(row);
      const uint32_t found = unite_warp(neighbor != kNowhere ? direction : 0);
      if (row == own) pattern |= found;
    }
  }
  if (own < end) keys[own] = sort_key(pattern);
}
