// Loads a TapRows window of 16-bit values into shared memory, as planes: one Vec8 of every pixel,
// then the next. A thread takes one pixel. It has the same methods as WindowLoader.
#pragma once
#include "common/barrier.cuh"
#include "common/vectors.cuh"
#include "functional/conv/windows.cuh"

template <class Real>
class TapLoader {
 public:
  using Shared = Vec8<Real>;
  static constexpr int kPlane = TapRows::kPixels, kPlanes = 2 * TapRows::kChunks;
  static constexpr int kVec8s = kPlanes * kPlane, kKeptRegisters = 0;

  __device__ TapLoader(const Real* x, const Convolution& conv) : x_(x), conv_(conv) {}

  __device__ bool copies() const { return false; }

  __device__ static Operand operand(int base, Patch patch, int k_chunk) {
    return {base + patch.first + 2 * k_chunk * kPlane, kPlane};
  }

  __device__ void set_window(const TapRows& window, int pass) {
    if (pass == 0) coord_ = window.locate(threadIdx.x % kPlane);
    frame_ = coord_.frame < conv_.frames() ? conv_.source_frame(coord_.frame, window.depth_tap)
                                           : kNowhere;
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const int tap = 8 * pass + k;
      columns_[k] = tap < conv_.width.taps ? conv_.width.source(coord_.x, tap) : kNowhere;
    }
  }

  template <class Acquire>
  __device__ void load(int base, int first, int count, Acquire acquire) const {
    int64_t rows[kPlanes];
    int channel = first / 8 / conv_.height.taps, tap = first / 8 % conv_.height.taps;
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
      const bool exists = 8 * plane < count && frame_ != kNowhere;
      const int y = exists ? conv_.height.source(coord_.y, tap) : kNowhere;
      const int64_t image = frame_ + channel * conv_.input.channel;
      rows[plane] = y == kNowhere ? kNowhere : image + y * conv_.height.input_stride;
      if (++tap == conv_.height.taps) tap = 0, ++channel;
    }
    Shared vec8s[kPlanes] = {};
    const int stride = conv_.width.input_stride;
#pragma unroll
    for (int i = 0; i < 8 * kPlanes; ++i)
      if (rows[i / 8] >= 0 && columns_[i % 8] >= 0)
        vec8s[i / 8].values[i % 8] = (x_ + rows[i / 8])[int64_t(columns_[i % 8]) * stride];
    Barrier& barrier = acquire();
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane)
      ((Shared*)dynamic_shared())[base + plane * kPlane + threadIdx.x % kPlane] = vec8s[plane];
    barrier.arrive_after_stores();
  }

 private:
  const Real* x_;
  const Convolution& conv_;
  TapRows::Coord coord_;
  int64_t frame_;
  int columns_[8];
};
