// A kernel with a stride links a fine grid to a coarse one, each cell of which is a window. On each
// axis, a window's tap lies at the fine cell window * stride - padding + tap * dilation. The inputs
// of a strided map are on the fine grid, and those of a transposed map on the coarse one.
#pragma once
#include "sparse/maps/cells.cuh"

struct Axis {
  int taps;
  int stride;
  int64_t padding;
  int dilation;
  int stride_bits;  // log2 of the stride, or -1 if that is not whole.
  // Of any `period` taps in a row, at most one links an input to an output. So an input has at most
  // `links` = ceil(taps / period) outputs.
  int period;
  int links;

  __device__ int64_t offset(int tap) const { return int64_t(tap) * dilation - padding; }
  __device__ int64_t fine(int window, int tap) const {
    return int64_t(window) * stride + offset(tap);
  }

  // Finds the window that has this tap at a fine cell, and says whether there is one.
  __device__ bool find_window(int place, int tap, int64_t& window) const {
    const int64_t start = place - offset(tap);
    window = stride_bits >= 0 ? start >> stride_bits : start / stride;
    return window * stride == start;
  }

  // Fine cells with the same phase lie at the same taps of their windows. The highest has the most.
  __device__ uint32_t phase(int place) const {
    const int64_t before = ~(place + padding);
    return stride_bits >= 0 ? before & (stride - 1) : (before % stride + stride) % stride;
  }
};

struct Windows {
  Axis x;
  Axis y;
  Axis z;
  bool transposed;
  int phase_bits;

  // The key by which the fine grid's rows are sorted into tiles.
  __device__ int phase(const Cell<int>& cell) const {
    const uint32_t all =
        (x.phase(cell.x) * y.stride + y.phase(cell.y)) * z.stride + z.phase(cell.z);
    return all & ((1u << phase_bits) - 1);
  }
};

__device__ inline bool fits(int64_t place) { return place == int(place); }
