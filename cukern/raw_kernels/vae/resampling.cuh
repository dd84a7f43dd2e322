// The windows of convolutions that double or halve the sides of an image.
#pragma once
#include "functional/conv/windows.cuh"

constexpr int kPhases = 4;

// A 3 x 3 convolution of an image that was upsampled 2 x 2, without ever forming that image.
//
// The window of any output covers only 2 x 2 distinct source pixels. So the outputs fall into four
// phases, by the parity of their row and column. Each phase is a 2 x 2 convolution of the small
// image, with taps that pack_layer.cu has summed. The Convolution's `outputs` count the small
// image's pixels.
template <int kAtomsM>
class Phase : public Halo<2, kAtomsM> {
 public:
  using Base = Halo<2, kAtomsM>;

  __device__ Phase(const Convolution& conv, uint32_t tile)
      : Base(conv, tile / kPhases), odd_row_(tile / 2 % 2), odd_column_(tile % 2) {}

  __device__ int matrix(int) const { return 2 * odd_row_ + odd_column_; }

  __device__ int64_t source(int pixel, int) const {
    return conv_.source(frame_, 0, top_ + odd_row_, left_ + odd_column_, pixel / Base::kPitch,
                        pixel % Base::kPitch);
  }

  __device__ int64_t source_if_inside() const {
    return Base::source_if_inside(odd_row_, odd_column_);
  }

  __device__ int64_t target(int row) const {
    const int y = top_ + Base::y_of(row), x = left_ + Base::x_of(row);
    if (y >= conv_.height.outputs || x >= conv_.width.outputs) return kNowhere;
    return conv_.target(frame_, 2 * (2 * y + odd_row_), 2 * x + odd_column_);
  }

 private:
  using Base::conv_, Base::frame_, Base::top_, Base::left_;
  int odd_row_, odd_column_;
};

// A 3 x 3 convolution with a stride. It gathers the inputs again for each tap, as Gather does, but
// its outputs are a rectangle. So no tile spans two images, which GroupNorm's sums need.
template <int kAtomsM>
struct Strided : Rectangle<1, 8 * kAtomsM, 8 * kConsumers> {
  using Base = Rectangle<1, 8 * kAtomsM, 8 * kConsumers>;
  using Base::Base, Base::kPitch;
  static constexpr int kChunks = 4, kPatches = 1, kSpan = 1;

  __device__ static int passes(const Convolution&) { return 9; }

  __device__ int64_t source(int pixel, int tap) const {
    return this->conv_.source(this->frame_, 0, this->top_ + pixel / kPitch,
                              this->left_ + pixel % kPitch, tap / 3, tap % 3);
  }

  __device__ int64_t target(int row) const { return this->target_at(row / kPitch, row % kPitch); }

  __device__ static Patch patch(int atom, int) { return {atom * kAtomM, 8, kAtomM}; }
};
