// A lane's part of one row of a factor, in registers.
//
// A factor is a tall matrix whose rows are padded with zeros to a `pitch` that is a multiple of 4.
// A stack holds several factors, its members, side by side in rows of `width` values. A team of
// kLanes lanes holds one panel of a member's row, and each lane has a RowSlice of it.
#pragma once
#include "common/reduce.cuh"
#include "common/vectors.cuh"

template <class Real, int kLanes, int kVectors>
struct RowSlice {
  static constexpr int kVector = kFullVector<Real>, kValues = kVectors * kVector;
  static constexpr int kPanel = kLanes * kValues;
  // Only the largest team is ever given a row of several panels.
  static constexpr bool kMayBePart = kLanes == kWarpSize && kVectors >= 4;

  Vector<Real, kVector> vectors[kVectors];

  // The panel's column at which a lane's vector starts.
  __device__ static int column(int vector, int lane = threadIdx.x % kLanes) {
    return (vector * kLanes + lane) * kVector;
  }

  // Columns from `count` on read as zero.
  __device__ static RowSlice read(const Real* panel, int count) {
    RowSlice slice;
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
      slice.vectors[v] = load_vector<kVector, true>(panel + column(v), 1, count - column(v));
    return slice;
  }

  __device__ static RowSlice read_whole(const Real* panel) {
    RowSlice slice;
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
      slice.vectors[v] = *(const Vector<Real, kVector>*)(panel + column(v));
    return slice;
  }

  __device__ void write(Real* panel, int count) const {
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
      store_vector<true>(panel + column(v), 1, count - column(v), vectors[v]);
  }

  __device__ Real& operator[](int i) { return vectors[i / kVector].values[i % kVector]; }
  __device__ Real operator[](int i) const { return vectors[i / kVector].values[i % kVector]; }

  __device__ void add(Real times, const RowSlice& other) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) (*this)[i] += times * other[i];
  }

  // The team's dot product, plus each lane's `extra`. The whole warp calls this together.
  __device__ Real dot(const RowSlice& other, Real extra = 0) const {
#pragma unroll
    for (int i = 0; i < kValues; ++i) extra += (*this)[i] * other[i];
    return reduce_lanes<kLanes>(extra, Sum{}, kWholeWarp);
  }

  // A lane's part of the dot product of two rows, leaving out the panel that starts at `first`.
  __device__ static Real dot_elsewhere(const Real* a, const Real* b, int pitch, int first) {
    Real sum = 0;
    if constexpr (kMayBePart)
#pragma unroll 1
      for (int at = 0; at < pitch; at += kPanel)
        if (at != first)
          for (int i = at + lane_index(); i < min(at + kPanel, pitch); i += kLanes)
            sum += a[i] * b[i];
    return sum;
  }
};
