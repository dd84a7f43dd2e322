// Brings a TapRows window of 16-bit values into shared memory, as a plane of pixels for each Vec8.
// A thread takes one pixel. It has the methods of WindowLoader.
#pragma once
#include "common/barrier.cuh"
#include "common/vectors.cuh"
#include "functional/conv/windows.cuh"

template <class Real>
class TapLoader {
 public:
  using Shared = Vec8<Real>;
  static constexpr int kPlane = TapRows::kPixels, kPlanes = 2 * TapRows::kUnits;
  static constexpr int kVec8s = kPlanes * kPlane, kKeptRegisters = 0;

  __device__ TapLoader(const Real* x, const Convolution& conv) : x_(x), conv_(conv) {}

  __device__ bool copies() const { return false; }

  __device__ static Operand operand(int slot, Patch patch, int unit) {
    return {slot + patch.first + 2 * unit * kPlane, kPlane};
  }

  __device__ void aim(const TapRows& window, int pass) {
    if (pass == 0) spot_ = window.locate(threadIdx.x % kPlane);
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const int tap = 8 * pass + k;
      columns_[k] = tap < conv_.across.taps ? conv_.across.source(spot_.x, tap) : kNowhere;
    }
  }

  template <class Claim>
  __device__ void load(int slot, int first, int count, Claim claim) const {
    int64_t rows[kPlanes];
    int channel = first / 8 / conv_.down.taps, tap = first / 8 % conv_.down.taps;
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) {
      const bool exists = 8 * plane < count && spot_.image < conv_.images;
      const int y = exists ? conv_.down.source(spot_.y, tap) : kNowhere;
      const int64_t image = spot_.image * conv_.input.image + channel * conv_.input.channel;
      rows[plane] = y == kNowhere ? kNowhere : image + y * conv_.down.step;
      if (++tap == conv_.down.taps) tap = 0, ++channel;
    }
    Shared vec8s[kPlanes] = {};
    const int step = conv_.across.step;
#pragma unroll
    for (int i = 0; i < 8 * kPlanes; ++i)
      if (rows[i / 8] >= 0 && columns_[i % 8] >= 0)
        vec8s[i / 8].values[i % 8] = (x_ + rows[i / 8])[int64_t(columns_[i % 8]) * step];
    Barrier& barrier = claim();
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane)
      ((Shared*)dynamic_shared())[slot + plane * kPlane + threadIdx.x % kPlane] = vec8s[plane];
    barrier.arrive_after_stores();
  }

 private:
  const Real* x_;
  const Convolution& conv_;
  TapRows::Spot spot_;
  int columns_[8];
};
