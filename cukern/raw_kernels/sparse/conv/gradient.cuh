// The gradient of a convolution's weight, in parts that each cover some turns of the bands. They
// are stored as [part][group][filter][tap][pitch], for add_gradients.cu.
#pragma once
#include "sparse/maps/tiled_map.cuh"

// Channels and filters are those of one group.
struct Gradient {
  int taps;
  int groups;
  int channels;
  int filters;
  int pitch;  // At least the channels.
  int bands;
  int parts;

  __device__ int first_turn(int64_t part) const { return part * bands / parts; }
  __device__ int64_t first_value(int64_t part, int group, int filter) const {
    return ((part * groups + group) * filters + filter) * taps * pitch;
  }
};
