// The rows that the screen could not decide, each with the centers that may still be nearest.
#pragma once
#include "common/tile.cuh"

// The scores that one lane of a quad sees for a row form a grid: each group of 64 centers gives it
// 16 columns. A lane's shortlist is a set of columns, in one group, in two groups, or in all
// those that were scored, which start at `first`.
constexpr int kGroupCenters = 64;
constexpr int kGroupColumns = 16;

struct Shortlist {
  static constexpr int kNoGroup = 0xffffff, kAllGroups = 0xfffffe;
  uint32_t columns;
  int first, second;

  __device__ uint64_t encode() const {
    return columns | uint64_t(first) << 16 | uint64_t(second) << 40;
  }
  __device__ static Shortlist decode(uint64_t bits) {
    return {uint32_t(bits & 0xffff), int(bits >> 16 & 0xffffff), int(bits >> 40)};
  }

  __device__ static int center(int group, int column, int quad_lane) {
    return group * kGroupCenters + Tile<Half, 1, kGroupCenters>::column(column, quad_lane);
  }

  __device__ int size(int n_groups) const {
    return __popc(columns) * (second == kNoGroup ? 1 : second == kAllGroups ? n_groups : 2);
  }

  __device__ int candidate(int index, int quad_lane) const {
    const int rank = index / __popc(columns);
    uint32_t rest = columns;
    for (int skip = index % __popc(columns); skip > 0; --skip) rest &= rest - 1;
    return center(second == kAllGroups ? first + rank
                  : rank == 0          ? first
                                       : second,
                  __ffs(rest) - 1, quad_lane);
  }
};

// `rows` has room for every row. `shortlists` has room for the four lanes of each of the first
// `capacity` rows; later ones are rechecked against all centers. tally[0] counts the rows,
// tally[1] their candidates, and tally[2] the unsettled rows if others are skipped. Where the
// centers are split, a row is listed as its place in the labels, which are [split][row].
struct UndecidedRows {
  int* rows;
  uint64_t* shortlists;
  uint64_t* tally;
  int capacity;
  int n_groups;  // That a row is scored against.
};
