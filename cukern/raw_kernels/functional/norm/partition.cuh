// Partitions a tensor, seen as [set][row][column] vectors, among the threads of the grid. Each
// thread stays in one column of one set, so its channels never change.
//
// A team of column_lanes x row_lanes threads takes one chunk of rows, for column_lanes columns.
// Both counts are powers of two, and a block holds a whole number of teams.
#pragma once
#include "common/numbers.cuh"

constexpr int kThreads = 256;

struct Partition {
  int64_t sets;
  int64_t rows;
  int64_t chunk_rows;
  int chunks;
  int columns;
  int column_lanes;
  int row_lanes;
};

struct ThreadSlice {
  int64_t set;
  int chunk, column, row_lane;
  int64_t chunk_rows;  // 0 for a thread that has nothing to do.
  int64_t chunk_start;

  __device__ explicit ThreadSlice(const Partition& partition) {
    Unravel index{int64_t(blockIdx.x) * kThreads + threadIdx.x};
    column = index.next(partition.column_lanes), row_lane = index.next(partition.row_lanes);
    column +=
        index.next(ceil_div(partition.columns, partition.column_lanes)) * partition.column_lanes;
    chunk = index.next(partition.chunks), set = index.rest;
    const int64_t first_row = chunk * partition.chunk_rows;
    const bool idle = set >= partition.sets || column >= partition.columns;
    chunk_rows = idle ? 0 : min(partition.chunk_rows, partition.rows - first_row);
    chunk_start = (set * partition.rows + first_row) * partition.columns + column;
  }

  // The index of the thread's first vector.
  __device__ int64_t first(const Partition& partition) const {
    return chunk_start + int64_t(row_lane) * partition.columns;
  }

  // Calls visit(vector, its index) for each of the thread's vectors, loading kBatch ahead. It calls
  // after_batch() after each whole batch.
  template <int kBatch, class Vec, class Visit, class AfterBatch>
  __device__ void for_vectors(const Partition& partition, const Vec* vectors, Visit visit,
                              AfterBatch after_batch) const {
    const int64_t step = int64_t(partition.row_lanes) * partition.columns;
    const int64_t end = chunk_start + chunk_rows * partition.columns;
    int64_t at = first(partition);
    for (; at + (kBatch - 1) * step < end; at += kBatch * step) {
      Vec batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = vectors[at + i * step];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) visit(batch[i], at + i * step);
      after_batch();
    }
#pragma unroll 1
    for (; at < end; at += step) visit(Vec(vectors[at]), at);
  }
};
