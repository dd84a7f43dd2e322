// Where a frame's values are in a caller's NCHW or NCTHW array.
#pragma once
#include "common/base.cuh"

// The sizes are the frame's. Its channel (c patch + dx) patch + dy is pixel (dy, dx) of a patch of
// the caller's plane c.
struct Planes {
  int images;
  int height;
  int width;
  int channels;
  int patch;

  __device__ int pixels() const { return height * width; }

  __device__ int64_t offset(int64_t image, int frame, int frames, int pixel, int channel) const {
    if (patch == 1) return ((image * channels + channel) * frames + frame) * pixels() + pixel;
    const int area = patch * patch, dy = channel % patch, dx = channel / patch % patch;
    const int64_t plane = (image * (channels / area) + channel / area) * frames + frame;
    return ((plane * height + pixel / width) * patch + dy) * (width * patch) +
           pixel % width * patch + dx;
  }
};
