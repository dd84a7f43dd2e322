// Windows: the ways to turn a tile's output pixels, and the input under them, into the operand A.
//
// A window holds kPixels input pixels in shared memory, with kChunks K chunks of each. It is loaded
// once for each pass of each `depth_tap`. One load serves kPatches products, each with the filters
// of kSpan taps side by side. Every window has these methods:
//
//   k_size(conv)                 The number of values that each pixel has in one pass.
//   source(locate(pixel), pass)  A pixel's offset in the input.
//   target(row)                  The offset in the output of a row of the product.
//   patch(atom, index)           The pixels that one of the products reads, from this atom on.
//   matrix(group)                Which of the packed weight's matrices to multiply by.
#pragma once
#include "common/tile.cuh"
#include "functional/conv/geometry.cuh"

constexpr int kConsumers = 2;

// The rows of one product: the fields of an Operand, but counted in the window's pixels.
struct Patch {
  int first, pitch, atom_pitch;
};

// For kSide x kSide taps with no stride or dilation: a rectangle of outputs with its halo, so that
// all taps share one copy of the input.
template <int kSide, int kRows, int kColumns>
class Rectangle {
 public:
  static constexpr int kPitch = kColumns + kSide - 1, kPixels = (kRows + kSide - 1) * kPitch;
  int depth_tap = 0;

  __device__ Rectangle(const Convolution& conv, uint32_t tile) : conv_(conv) {
    const uint32_t tiles_x = ceil_div(conv.width.outputs, kColumns);
    const uint32_t tiles_y = ceil_div(conv.height.outputs, kRows);
    left_ = tile % tiles_x * kColumns, top_ = tile / tiles_x % tiles_y * kRows;
    frame_ = tile / tiles_x / tiles_y;
  }

  __device__ static int passes(const Convolution&) { return 1; }
  __device__ static int k_size(const Convolution& conv) { return conv.channels; }
  __device__ static int matrix(int group) { return group; }
  __device__ int frame() const { return frame_; }

  using Coord = int;
  __device__ static Coord locate(int pixel) { return pixel; }

  __device__ int64_t source(int pixel, int) const {
    return conv_.source(frame_, depth_tap, top_, left_, pixel / kPitch, pixel % kPitch);
  }

  // The offset of the first pixel of the window, shifted by (dy, dx), or kNowhere if any of that
  // window is padding. The input must have one frame in each image.
  __device__ int64_t source_if_inside(int dy = 0, int dx = 0) const {
    const int y = top_ + dy - conv_.height.padding, x = left_ + dx - conv_.width.padding;
    const bool inside = min(y, x) >= 0 && y + kPixels / kPitch <= conv_.height.size &&
                        x + kPitch <= conv_.width.size;
    return inside ? frame_ * conv_.input.image + y * conv_.height.input_stride +
                        x * conv_.width.input_stride
                  : kNowhere;
  }

 protected:
  __device__ int64_t target_at(int row, int column) const {
    const int y = top_ + row, x = left_ + column;
    const bool exists = column < kColumns && y < conv_.height.outputs && x < conv_.width.outputs;
    return exists ? conv_.target(frame_, y, x) : kNowhere;
  }

  const Convolution& conv_;
  uint32_t frame_;
  int top_, left_;
};

// Each atom is a square of 8 x 8 outputs, and each tap is a product with the window shifted.
template <int kSide, int kAtomsM>
struct Halo : Rectangle<kSide, 8 * kAtomsM, 8 * kConsumers> {
  using Base = Rectangle<kSide, 8 * kAtomsM, 8 * kConsumers>;
  using Base::Base, Base::kPitch;
  static constexpr int kChunks = 1, kPatches = kSide * kSide, kSpan = 1;

  // Where in the rectangle a row of the product is.
  __device__ static int y_of(uint32_t row) { return row / kAtomM / 2 * 8 + row % kAtomM / 8; }
  __device__ static int x_of(uint32_t row) { return row / kAtomM % 2 * 8 + row % 8; }

  __device__ int64_t target(int row) const { return this->target_at(y_of(row), x_of(row)); }

  __device__ static Patch patch(int atom, int tap) {
    return {(atom / 2 * 8 + tap / kSide) * kPitch + atom % 2 * 8 + tap % kSide, kPitch, 8};
  }
};

// With few filters, a product's time goes into reading A, so one product serves a whole row of
// taps. A warp has a row of 16 input pixels, and fold() adds each pixel's contributions to the
// outputs beside it.
template <int kSide, int kAtomsM>
struct FoldedHalo : Rectangle<kSide, 4 * kConsumers * kAtomsM, 17 - kSide> {
  using Base = Rectangle<kSide, 4 * kConsumers * kAtomsM, 17 - kSide>;
  using Base::Base, Base::kPitch;
  static constexpr int kChunks = 4, kPatches = kSide, kSpan = kSide;

  __device__ int64_t target(int row) const { return this->target_at(row / kPitch, row % kPitch); }

  __device__ static Patch patch(int atom, int tap_row) {
    return {atom * kAtomM + tap_row * kPitch, 8, kAtomM};
  }

  template <class Accumulators, class Products>
  __device__ static Accumulators fold(Products& products) {
    Accumulators acc;
#pragma unroll
    for (int item = 0; item < kAtomsM * Accumulators::kColumns; ++item) {
      const int i = item / Accumulators::kColumns * 2, j = item % Accumulators::kColumns;
      acc(i, j) = products(i, j), acc(i + 1, j) = products(i + 1, j);
#pragma unroll
      for (int tap = 1; tap < kSpan; ++tap) {
        const int lane = lane_index() + 4 * tap, column = tap * Accumulators::kColumns + j;
        const float left = __shfl_sync(kWholeWarp, products(i, column), lane % kWarpSize);
        const float right = __shfl_sync(kWholeWarp, products(i + 1, column), lane % kWarpSize);
        acc(i, j) += lane < kWarpSize ? left : right, acc(i + 1, j) += right;
      }
    }
    return acc;
  }
};

// For any convolution: consecutive outputs, whose inputs are gathered again for each tap.
template <int kAtomsM>
class Gather {
 public:
  static constexpr int kPixels = kConsumers * kAtomsM * kAtomM;
  static constexpr int kChunks = 4, kPatches = 1, kSpan = 1;
  int depth_tap = 0;

  __device__ Gather(const Convolution& conv, uint32_t tile)
      : conv_(conv), first_(int64_t(tile) * kPixels) {}

  __device__ static int passes(const Convolution& conv) {
    return conv.height.taps * conv.width.taps;
  }

  __device__ static int k_size(const Convolution& conv) { return conv.channels; }
  __device__ static int matrix(int group) { return group; }

  // An output pixel. Those past the last one have a frame that does not exist.
  struct Coord {
    int64_t frame;
    int y, x;
  };

  __device__ Coord locate(int pixel) const {
    Unravel index{first_ + pixel};
    const int x = index.next(conv_.width.outputs), y = index.next(conv_.height.outputs);
    return {index.rest, y, x};
  }

  __device__ int64_t source(Coord coord, int tap) const {
    if (coord.frame >= conv_.frames()) return kNowhere;
    return conv_.source(coord.frame, depth_tap, coord.y, coord.x, tap / conv_.width.taps,
                        tap % conv_.width.taps);
  }

  __device__ int64_t target(int row) const {
    const Coord coord = locate(row);
    return coord.frame < conv_.frames() ? conv_.target(coord.frame, coord.y, coord.x) : kNowhere;
  }

  __device__ static Patch patch(int atom, int) { return {atom * kAtomM, 8, kAtomM}; }

 private:
  const Convolution& conv_;
  int64_t first_;
};

// For channels that are too few to fill a K step. A Vec8 holds 8 horizontally adjacent taps
// instead, and a pixel has one Vec8 for each channel and row of taps. A kernel wider than 8 takes
// several passes.
struct TapRows : Gather<1> {
  using Gather<1>::Gather;

  __device__ static int passes(const Convolution& conv) { return ceil_div(conv.width.taps, 8); }
  __device__ static int k_size(const Convolution& conv) {
    return conv.channels * conv.height.taps * 8;
  }
};
