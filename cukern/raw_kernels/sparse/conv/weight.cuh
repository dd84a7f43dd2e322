// Finds the values of a 3-D convolution's weight, whatever its layout.
#pragma once
#include "common/base.cuh"

// The counts are those of one group, and the strides are those of the caller's array.
struct WeightLayout {
  int64_t origin;
  int64_t group_stride;
  int64_t filter_stride;
  int64_t channel_stride;
  int64_t depth_stride;
  int64_t height_stride;
  int64_t width_stride;
  int groups;
  int filters;
  int channels;
  int taps;
  int height;
  int width;
  int panel_filters;

  __device__ int panels() const { return ceil_div(filters, panel_filters); }

  template <class Real>
  __device__ Real read(const Real* weight, int group, int filter, int tap, int channel) const {
    if (filter >= filters || channel >= channels) return {};
    return weight[origin + group * group_stride + filter * filter_stride +
                  channel * channel_stride + tap / width / height * depth_stride +
                  tap / width % height * height_stride + tap % width * width_stride];
  }
};
