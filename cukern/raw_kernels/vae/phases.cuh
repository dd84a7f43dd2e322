// A 3 x 3 convolution of an image whose pixels were each repeated 2 x 2, without that image.
//
// An output's window covers only 2 x 2 different pixels. So the outputs with an even or odd row and
// an even or odd column are four phases, each a 2 x 2 convolution of the small image with taps that
// pack_layer.cu has summed. The Convolution's outputs count the small image's pixels.
#pragma once
#include "functional/conv/windows.cuh"

constexpr int kPhases = 4;

template <int kSlabs>
class Phase : public Halo<2, kSlabs> {
 public:
  using Base = Halo<2, kSlabs>;

  __device__ Phase(const Convolution& conv, uint32_t tile)
      : Base(conv, tile / kPhases), odd_row_(tile / 2 % 2), odd_column_(tile % 2) {}

  __device__ int matrix(int) const { return 2 * odd_row_ + odd_column_; }

  __device__ int64_t source(int pixel, int) const {
    return conv_.source(image_, top_ + odd_row_, left_ + odd_column_, pixel / Base::kPitch,
                        pixel % Base::kPitch);
  }

  __device__ int64_t source_if_inside() const {
    return Base::source_if_inside(odd_row_, odd_column_);
  }

  __device__ int64_t target(int row) const {
    const int y = top_ + Base::down(row), x = left_ + Base::across(row);
    if (y >= conv_.down.outputs || x >= conv_.across.outputs) return kNowhere;
    return conv_.target(image_, 2 * (2 * y + odd_row_), 2 * x + odd_column_);
  }

 private:
  using Base::conv_, Base::image_, Base::top_, Base::left_;
  int odd_row_, odd_column_;
};
