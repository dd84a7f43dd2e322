// What the screens for a row's several nearest centers keep of it: 64 slots for each split of the
// centers, of which each lane of a quad owns 16.
//
// The first screen deals a split's centers into 64 buckets, and leaves each bucket's least score in
// a slot. The score's low bits are replaced by its group's number within the split. The second
// screen overwrites the slots with the candidates, and with kNowhere where there are no more.
#pragma once
#include "kmeans/undecided.cuh"

// In a lane's last slot, it says that the lane had more candidates than slots.
constexpr int kOverflow = -2;

struct Slots {
  int* values;
  int splits;
  int split_groups;

  __device__ int count() const { return splits * kGroupCenters; }
  __device__ int* of_row(int64_t row) const { return values + row * count(); }
  __device__ int& own(int64_t row, int split, int j) const {
    return of_row(row)[split * kGroupCenters + 4 * j + threadIdx.x % 4];
  }

  __device__ int group_mask() const { return (1 << (32 - __clz(split_groups - 1))) - 1; }
  __device__ int center(int slot, int key) const {
    const int group = slot / kGroupCenters * split_groups + (key & group_mask());
    return Shortlist::center(group, slot % kGroupCenters / 4, slot % 4);
  }
};
