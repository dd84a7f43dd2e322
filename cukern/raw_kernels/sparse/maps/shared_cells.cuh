// The cells that hold several rows of a grid. Features get a spare row for each, which stands for
// the whole cell, so that a tap still reads one row.
//
// Sorted by cell, the rows of a shared cell take at least two places. Half of its first place is
// therefore a number that no other has, and that is its spare row.
#pragma once
#include "common/base.cuh"

struct SharedCells {
  const int* order;  // The rows, sorted by cell, and then by number.
  int* sizes;        // For each spare row, how many rows it stands for, or 0 if it is not in use.
  int* starts;       // Where those begin in `order`.
  int n_rows;

  __device__ int spare_rows() const { return n_rows / 2; }
};
