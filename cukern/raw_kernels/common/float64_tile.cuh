// The tile product in float64: a warp accumulates A (16 x 8) times B (8 x kTileN) in its registers.
// Every product and sum is rounded as in a fused multiply-add.
//
// A quad of lanes owns two rows. Its lane q holds k = 2q and 2q + 1 of A, and columns 2q and 2q + 1
// of each group of eight accumulators.
#pragma once
#include "common/base.cuh"

template <int kTileN>
struct Float64Tile {
  // The stride between rows of B. The padding keeps a warp's reads in different banks.
  static constexpr int kPitch = kTileN + 2;

  double acc[kTileN / 8][2][2] = {};

  __device__ double operator()(int eight, int i, int j) const { return acc[eight][i][j]; }

  __device__ void add(const double (&a)[2][2], const double* b) {
#if CUKERN_LEVEL >= 80
    b += lane_index() % 4 * 2 * kPitch + lane_index() / 4;
#pragma unroll
    for (int eight = 0; eight < kTileN / 8; ++eight)
      multiply(acc[eight], a, {b[8 * eight], b[8 * eight + kPitch]});
#else
    b += lane_index() % 4 * 2;
#pragma unroll 1
    for (int lane = 0; lane < 4; ++lane)
#pragma unroll
      for (int item = 0; item < 4; ++item) {
        const int i = item % 2, k = item / 2;
        const double left = __shfl_sync(kWholeWarp, a[i][k], lane_index() / 4 * 4 + lane);
#pragma unroll
        for (int j = 0; j < kTileN / 4; ++j)
          acc[j / 2][i][j % 2] += left * b[(2 * lane + k) * kPitch + j / 2 * 8 + j % 2];
      }
#endif
  }

#if CUKERN_LEVEL >= 80
 private:
  __device__ static void multiply(double (&c)[2][2], const double (&a)[2][2],
                                  const double (&b)[2]) {
#if CUKERN_LEVEL == 90
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+d"(c[0][0]), "+d"(c[0][1]), "+d"(c[1][0]), "+d"(c[1][1])
        : "d"(a[0][0]), "d"(a[1][0]), "d"(a[0][1]), "d"(a[1][1]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
    for (int item = 0; item < 4; ++item) {
      const int i = item % 2, k = item / 2;
      asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+d"(c[i][0]), "+d"(c[i][1])
          : "d"(a[i][k]), "d"(b[k]));
    }
#endif
  }
#endif
};
