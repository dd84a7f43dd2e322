// Spreads a tensor, seen as [set][row][column] vectors, over the whole GPU so that each thread
// stays in one column of one set, and so with the same channels.
//
// A team of column_lanes x row_lanes threads takes a chunk of the rows for that many columns. Both
// counts are powers of two, and a block holds a whole number of teams.
#pragma once
#include "common/numbers.cuh"

constexpr int kWalkThreads = 256;

struct Walk {
  int64_t sets;
  int64_t rows;
  int64_t chunk_rows;
  int chunks;
  int columns;
  int column_lanes;
  int row_lanes;
};

struct Walker {
  int64_t set;
  int chunk, column, row_lane;
  int64_t chunk_rows;  // 0 for a thread that has nothing to do.
  int64_t chunk_start;

  __device__ explicit Walker(const Walk& walk) {
    Digits digits{int64_t(blockIdx.x) * kWalkThreads + threadIdx.x};
    column = digits.next(walk.column_lanes), row_lane = digits.next(walk.row_lanes);
    column += digits.next(ceil_div(walk.columns, walk.column_lanes)) * walk.column_lanes;
    chunk = digits.next(walk.chunks), set = digits.rest;
    const int64_t first_row = chunk * walk.chunk_rows;
    const bool idle = set >= walk.sets || column >= walk.columns;
    chunk_rows = idle ? 0 : min(walk.chunk_rows, walk.rows - first_row);
    chunk_start = (set * walk.rows + first_row) * walk.columns + column;
  }

  // Calls visit(vector, its index) for each of the thread's vectors, loading kBatch ahead.
  template <int kBatch, class Run, class Visit>
  __device__ void for_vectors(const Walk& walk, const Run* vectors, Visit visit) const {
    const int64_t step = int64_t(walk.row_lanes) * walk.columns;
    const int64_t end = chunk_start + chunk_rows * walk.columns;
    int64_t at = chunk_start + int64_t(row_lane) * walk.columns;
    for (; at + (kBatch - 1) * step < end; at += kBatch * step) {
      Run batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = vectors[at + i * step];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) visit(batch[i], at + i * step);
    }
#pragma unroll 1
    for (; at < end; at += step) visit(Run(vectors[at]), at);
  }
};
