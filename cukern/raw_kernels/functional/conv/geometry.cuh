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

// A tensor's strides. Pixels are numbered row by row within an image.
struct Strides {
  int64_t image;
  int64_t channel;
  int64_t pixel;
};

struct Convolution {
  Axis height;
  Axis width;
  Strides input;
  Strides output;
  int64_t images;
  int groups;
  int channels;  // In one group.
  int filters;   // In one group.

  // The offset of the pixel that an output reads through a tap, or kNowhere.
  __device__ int64_t source(int64_t image, int row, int column, int tap_row, int tap_column) const {
    const int y = height.source(row, tap_row), x = width.source(column, tap_column);
    return y < 0 || x < 0 ? kNowhere
                          : image * input.image + y * height.input_stride + x * width.input_stride;
  }

  __device__ int64_t target(int64_t image, int row, int column) const {
    return image * output.image + (int64_t(row) * width.outputs + column) * output.pixel;
  }
};
