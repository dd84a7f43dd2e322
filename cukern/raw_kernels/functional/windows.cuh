// The two ways in which a block's output pixels, and the input under them, become a matrix.
//
// A window is kPixels input pixels in shared memory, kUnits units deep, and serves kTaps taps. It
// is loaded once for each of its passes. source(pixel, pass) is a pixel's offset in the input,
// target(row) is the offset in the output of a row of the product, and patch(slab, tap) finds the
// pixels that a tap multiplies, from a slab on.
#pragma once
#include "common/tile.cuh"
#include "functional/geometry.cuh"

constexpr int kReaders = 2;

// Rows of the product, as an Operand's are, but counted in the window's pixels.
struct Patch {
  int first, pitch, slab_pitch;
};

// For kSide x kSide taps with no stride or dilation: a rectangle of outputs, and the border that
// they need. Each slab is a square of 8 x 8 pixels, and a tap is an offset into the same copy.
template <int kSide, int kSlabs, int kDepth>
class Halo {
 public:
  static constexpr int kRows = 8 * kSlabs, kColumns = 8 * kReaders, kPitch = kColumns + kSide - 1;
  static constexpr int kPixels = (kRows + kSide - 1) * kPitch;
  static constexpr int kUnits = kDepth, kTaps = kSide * kSide;

  __device__ Halo(const Convolution& conv, uint32_t tile) : conv_(conv) {
    const uint32_t across = ceil_div(conv.across.outputs, kColumns);
    const uint32_t down = ceil_div(conv.down.outputs, kRows);
    left_ = tile % across * kColumns, top_ = tile / across % down * kRows;
    image_ = tile / across / down;
  }

  __device__ static int passes(const Convolution&) { return 1; }

  __device__ int64_t source(int pixel, int) const {
    return conv_.source(image_, top_, left_, pixel / kPitch, pixel % kPitch);
  }

  __device__ int64_t target(int row) const {
    const int slab = row / kSlabRows;
    const int y = top_ + slab / 2 * 8 + row % kSlabRows / 8, x = left_ + slab % 2 * 8 + row % 8;
    return y < conv_.down.outputs && x < conv_.across.outputs ? conv_.target(image_, y, x)
                                                              : kNowhere;
  }

  __device__ static Patch patch(int slab, int tap) {
    return {(slab / 2 * 8 + tap / kSide) * kPitch + slab % 2 * 8 + tap % kSide, kPitch, 8};
  }

 private:
  const Convolution& conv_;
  uint32_t image_;
  int top_, left_;
};

// For any convolution: consecutive outputs, whose inputs are gathered afresh for each tap.
template <int kSlabs>
class Gather {
 public:
  static constexpr int kPixels = kReaders * kSlabs * kSlabRows;
  static constexpr int kUnits = 4, kTaps = 1;

  __device__ Gather(const Convolution& conv, uint32_t tile)
      : conv_(conv), first_(int64_t(tile) * kPixels) {}

  __device__ static int passes(const Convolution& conv) {
    return conv.down.taps * conv.across.taps;
  }

  __device__ int64_t source(int pixel, int tap) const {
    Digits digits{first_ + pixel};
    const int x = digits.next(conv_.across.outputs), y = digits.next(conv_.down.outputs);
    if (digits.rest >= conv_.images) return kNowhere;
    return conv_.source(digits.rest, y, x, tap / conv_.across.taps, tap % conv_.across.taps);
  }

  __device__ int64_t target(int row) const {
    Digits digits{first_ + row};
    const int x = digits.next(conv_.across.outputs), y = digits.next(conv_.down.outputs);
    return digits.rest < conv_.images ? conv_.target(digits.rest, y, x) : kNowhere;
  }

  __device__ static Patch patch(int slab, int) { return {slab * kSlabRows, 8, kSlabRows}; }

 private:
  const Convolution& conv_;
  int64_t first_;
};
