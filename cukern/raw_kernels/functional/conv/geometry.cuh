// The shape of a convolution, and where its padded input comes from.
#pragma once
#include "common/base.cuh"

enum PaddingMode { kZeros, kReflect, kReplicate, kCircular, kSymmetric };

struct Axis {
  int64_t input_stride;  // Between neighbors in the input.
  int size;
  int outputs;
  int taps;
  int stride;
  int dilation;
  int padding;  // Before the first pixel.
  int mode;

  // The input position that an output reads through a tap.
  __device__ int source(int output, int tap) const {
    const int position = output * stride + tap * dilation - padding;
    if (position >= 0 && position < size) return position;
    if (mode == kZeros) return kNowhere;
    if (mode == kReplicate) return position < 0 ? 0 : size - 1;
    const int period = mode == kCircular ? size : max(2 * size - 2 * (mode == kReflect), 1);
    const int folded = position % period + (position % period < 0 ? period : 0);
    return folded < size ? folded : period - folded - (mode == kSymmetric);
  }
};

// A tensor's strides. Pixels are numbered row by row, and frame by frame, within an image.
struct Strides {
  int64_t image;
  int64_t channel;
  int64_t pixel;
};

// A 3-D convolution is a sum of 2-D ones: each tap along the depth reads its own frame of the
// input, through its own matrix of the weight. It has one group. Output frames are numbered across
// the whole batch.
struct Convolution {
  Axis depth;
  Axis height;
  Axis width;
  Strides input;
  Strides output;
  int64_t images;
  int groups;
  int channels;  // In one group.
  int filters;   // In one group.

  // States what is already true of a 2-D convolution, so that the compiler drops the depth's code.
  __device__ void assume_flat() { depth = {0, 1, 1, 1, 1, 1, 0, kZeros}; }

  __device__ int64_t frames() const { return images * depth.outputs; }

  // The offset of the input frame that an output frame reads through a tap, or kNowhere.
  __device__ int64_t source_frame(int64_t frame, int depth_tap) const {
    Unravel index{frame};
    const int z = depth.source(index.next(depth.outputs), depth_tap);
    return z < 0 ? kNowhere : index.rest * input.image + z * depth.input_stride;
  }

  // The offset of the pixel that an output reads through a tap, or kNowhere.
  __device__ int64_t source(int64_t frame, int depth_tap, int row, int column, int tap_row,
                            int tap_column) const {
    Unravel index{frame};
    const int z = depth.source(index.next(depth.outputs), depth_tap);
    const int y = height.source(row, tap_row), x = width.source(column, tap_column);
    return z < 0 || y < 0 || x < 0 ? kNowhere
                                   : index.rest * input.image + z * depth.input_stride +
                                         y * height.input_stride + x * width.input_stride;
  }

  __device__ int64_t target(int64_t frame, int row, int column) const {
    Unravel index{frame};
    const int64_t rows = int64_t(index.next(depth.outputs)) * height.outputs + row;
    return index.rest * output.image + (rows * width.outputs + column) * output.pixel;
  }
};
