// Every convolution of a decoder, fused with its neighbors: GroupNorm and SiLU before it, and the
// bias, the skip connection and the next GroupNorm's sums after it. kSide = 2 means upsampling
// followed by a 3 x 3 convolution.
//
// Images are channels-last, and their channels are padded with zeros to a multiple of 16.
#include "functional/conv/convolve.cuh"
#include "vae/epilogue.cuh"
#include "vae/norm_loader.cuh"
#include "vae/phases.cuh"

template <int kSide, int kAtomsM>
struct WindowOf {
  using Type = Halo<kSide, kAtomsM>;
};

template <int kAtomsM>
struct WindowOf<2, kAtomsM> {
  using Type = Phase<kAtomsM>;
};

template <class Real, int kSide, int kAtomsM, int kTileN>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    decoder_conv(const Real* x, const float* norm, const uint16_t* weight, const float* bias,
                 const Real* skip, Real* y, float* moments, Convolution shape, Schedule schedule,
                 MomentsLayout layout) {
  // These are already true. Stating them lets the compiler drop the code for other layouts.
  shape.groups = shape.output.channel = 1, shape.filters &= ~15;
  shape.height.stride = shape.height.dilation = shape.width.stride = shape.width.dilation = 1;

  using Window = typename WindowOf<kSide, kAtomsM>::Type;
  const Input<Real> input{x, kSide == 2 ? nullptr : (const Affine*)norm, kSide == 3 && norm};
  Convolver<Real, Window, kAtomsM, kTileN, NormLoader<Real, Window>>(shape, schedule)
      .run({input, shape}, weight, y, Epilogue<Real, kAtomsM, kTileN>{bias, skip, moments, layout});
}
