// The ways in which a block's output pixels, and the input under them, become a matrix.
//
// A window is kPixels input pixels in shared memory, kUnits units deep. It is loaded once for each
// of its passes, and serves kPatches products, each with the filters of kSpan taps side by side.
// Each pass has depth(conv) values a pixel. source(locate(pixel), pass) is a pixel's offset in the
// input, target(row) is the offset in the output of a row of the product, and patch(slab, index)
// finds the pixels of a product, from a slab on.
// matrix(group) says which of the packed weight's matrices it is multiplied by.
#pragma once
#include "common/tile.cuh"
#include "functional/conv/geometry.cuh"

constexpr int kConsumers = 2;

// Rows of the product, as an Operand's are, but counted in the window's pixels.
struct Patch {
  int first, pitch, slab_pitch;
};

// For kSide x kSide taps with no stride or dilation: a rectangle of outputs, and the border that
// they need, so that all taps share one copy of the input.
template <int kSide, int kRows, int kColumns>
class Rectangle {
 public:
  static constexpr int kPitch = kColumns + kSide - 1, kPixels = (kRows + kSide - 1) * kPitch;

  __device__ Rectangle(const Convolution& conv, uint32_t tile) : conv_(conv) {
    const uint32_t across = ceil_div(conv.across.outputs, kColumns);
    const uint32_t down = ceil_div(conv.down.outputs, kRows);
    left_ = tile % across * kColumns, top_ = tile / across % down * kRows;
    image_ = tile / across / down;
  }

  __device__ static int passes(const Convolution&) { return 1; }
  __device__ static int depth(const Convolution& conv) { return conv.channels; }
  __device__ static int matrix(int group) { return group; }
  __device__ int image() const { return image_; }

  using Spot = int;
  __device__ static Spot locate(int pixel) { return pixel; }

  __device__ int64_t source(int pixel, int) const {
    return conv_.source(image_, top_, left_, pixel / kPitch, pixel % kPitch);
  }

  // The source of the first pixel, or kNowhere if the window has any padding. It may be moved
  // first.
  __device__ int64_t source_if_inside(int down = 0, int across = 0) const {
    const int y = top_ + down - conv_.down.padding, x = left_ + across - conv_.across.padding;
    const bool inside = min(y, x) >= 0 && y + kPixels / kPitch <= conv_.down.size &&
                        x + kPitch <= conv_.across.size;
    return inside ? image_ * conv_.input.image + y * conv_.down.step + x * conv_.across.step
                  : kNowhere;
  }

 protected:
  __device__ int64_t target_at(int row, int column) const {
    const int y = top_ + row, x = left_ + column;
    const bool exists = column < kColumns && y < conv_.down.outputs && x < conv_.across.outputs;
    return exists ? conv_.target(image_, y, x) : kNowhere;
  }

  const Convolution& conv_;
  uint32_t image_;
  int top_, left_;
};

// Each slab is a square of 8 x 8 outputs, and each tap is a product with an offset.
template <int kSide, int kSlabs>
struct Halo : Rectangle<kSide, 8 * kSlabs, 8 * kConsumers> {
  using Base = Rectangle<kSide, 8 * kSlabs, 8 * kConsumers>;
  using Base::Base, Base::kPitch;
  static constexpr int kUnits = 1, kPatches = kSide * kSide, kSpan = 1;

  // Where in the rectangle a row of the product is.
  __device__ static int down(uint32_t row) { return row / kSlabRows / 2 * 8 + row % kSlabRows / 8; }
  __device__ static int across(uint32_t row) { return row / kSlabRows % 2 * 8 + row % 8; }

  __device__ int64_t target(int row) const { return this->target_at(down(row), across(row)); }

  __device__ static Patch patch(int slab, int tap) {
    return {(slab / 2 * 8 + tap / kSide) * kPitch + slab % 2 * 8 + tap % kSide, kPitch, 8};
  }
};

// With few filters, a product lasts as long as its pixels take to read, so one serves a whole row
// of taps. A warp has a row of 16 input pixels, and fold() adds up what each gave its neighbors.
template <int kSide, int kSlabs>
struct FoldedHalo : Rectangle<kSide, 4 * kConsumers * kSlabs, 17 - kSide> {
  using Base = Rectangle<kSide, 4 * kConsumers * kSlabs, 17 - kSide>;
  using Base::Base, Base::kPitch;
  static constexpr int kUnits = 4, kPatches = kSide, kSpan = kSide;

  __device__ int64_t target(int row) const { return this->target_at(row / kPitch, row % kPitch); }

  __device__ static Patch patch(int slab, int tap_row) {
    return {slab * kSlabRows + tap_row * kPitch, 8, kSlabRows};
  }

  template <class Sums, class Products>
  __device__ static Sums fold(Products& products) {
    Sums sums;
#pragma unroll
    for (int item = 0; item < kSlabs * Sums::kColumns; ++item) {
      const int i = item / Sums::kColumns * 2, j = item % Sums::kColumns;
      sums(i, j) = products(i, j), sums(i + 1, j) = products(i + 1, j);
#pragma unroll
      for (int tap = 1; tap < kSpan; ++tap) {
        const int lane = lane_index() + 4 * tap, column = tap * Sums::kColumns + j;
        const float left = __shfl_sync(kWholeWarp, products(i, column), lane % kWarpSize);
        const float right = __shfl_sync(kWholeWarp, products(i + 1, column), lane % kWarpSize);
        sums(i, j) += lane < kWarpSize ? left : right, sums(i + 1, j) += right;
      }
    }
    return sums;
  }
};

// For any convolution: consecutive outputs, whose inputs are gathered again for each tap.
template <int kSlabs>
class Gather {
 public:
  static constexpr int kPixels = kConsumers * kSlabs * kSlabRows;
  static constexpr int kUnits = 4, kPatches = 1, kSpan = 1;

  __device__ Gather(const Convolution& conv, uint32_t tile)
      : conv_(conv), first_(int64_t(tile) * kPixels) {}

  __device__ static int passes(const Convolution& conv) {
    return conv.down.taps * conv.across.taps;
  }

  __device__ static int depth(const Convolution& conv) { return conv.channels; }
  __device__ static int matrix(int group) { return group; }

  // An output. Those past the last have an image that does not exist.
  struct Spot {
    int64_t image;
    int y, x;
  };

  __device__ Spot locate(int pixel) const {
    Digits digits{first_ + pixel};
    const int x = digits.next(conv_.across.outputs), y = digits.next(conv_.down.outputs);
    return {digits.rest, y, x};
  }

  __device__ int64_t source(Spot spot, int tap) const {
    if (spot.image >= conv_.images) return kNowhere;
    return conv_.source(spot.image, spot.y, spot.x, tap / conv_.across.taps,
                        tap % conv_.across.taps);
  }

  __device__ int64_t target(int row) const {
    const Spot spot = locate(row);
    return spot.image < conv_.images ? conv_.target(spot.image, spot.y, spot.x) : kNowhere;
  }

  __device__ static Patch patch(int slab, int) { return {slab * kSlabRows, 8, kSlabRows}; }

 private:
  const Convolution& conv_;
  int64_t first_;
};

// For too few channels to fill a step. A Vec8 holds 8 neighboring taps instead, and a pixel has
// one for each channel and each row of taps. A wider kernel takes several passes.
struct TapRows : Gather<1> {
  using Gather<1>::Gather;

  __device__ static int passes(const Convolution& conv) { return ceil_div(conv.across.taps, 8); }
  __device__ static int depth(const Convolution& conv) {
    return conv.channels * conv.down.taps * 8;
  }
};
