// The shape of a weight's gradient. It is computed with split-K, where each slice covers a range of
// the map tiles. The partial sums are stored as [slice][group][filter][tap][pitch], for
// split_k.cu.
#pragma once
#include "sparse/maps/tiled_map.cuh"

// Channels and filters are those of one group.
struct Gradient {
  int taps;
  int groups;
  int channels;
  int filters;
  int pitch;  // At least the channels.
  int split_k;

  __device__ int first_position(int64_t slice, int map_tiles) const {
    return slice * map_tiles / split_k;
  }
  __device__ int64_t first_value(int64_t slice, int group, int filter) const {
    return ((slice * groups + group) * filters + filter) * taps * pitch;
  }
};
