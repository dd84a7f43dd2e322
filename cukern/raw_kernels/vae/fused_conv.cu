// Every convolution of a VAE, fused with its neighbors: GroupNorm and SiLU before it, and the bias,
// the skip connection and the next GroupNorm's sums after it. It makes one frame of each image.
//
// Frames are channels-last, and their channels are padded with zeros to a multiple of 16.
#include "functional/conv/convolve.cuh"
#include "vae/epilogue.cuh"
#include "vae/norm_loader.cuh"
#include "vae/resampling.cuh"

// 1 x 1, 3 x 3, upsampling followed by 3 x 3, and 3 x 3 with a stride of 2.
enum WindowKind { kPoint, kSquare, kUpsampling, kDownsampling };

template <int kWindow, int kAtomsM>
struct WindowOf {
  using Type = Halo<kWindow == kSquare ? 3 : 1, kAtomsM>;
};

template <int kAtomsM>
struct WindowOf<kUpsampling, kAtomsM> {
  using Type = Phase<kAtomsM>;
};

template <int kAtomsM>
struct WindowOf<kDownsampling, kAtomsM> {
  using Type = Strided<kAtomsM>;
};

// A network for images has GroupNorm, and one for video has taps in time.
enum NetworkKind { kImages, kVideo };

// x0 to x2 are the frames that the depth taps read, from the newest. Those that are not read are
// null.
template <class Real, int kWindow, int kAtomsM, int kTileN, int kNetwork>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    fused_conv(const Real* x0, const Real* x1, const Real* x2, const float* norm,
               const uint16_t* weight, const float* bias, const Real* skip, Real* y, float* sums,
               Convolution shape, Schedule schedule, MomentsLayout layout) {
  constexpr bool kResamples = kWindow == kUpsampling || kWindow == kDownsampling;
  // These are already true. Stating them lets the compiler drop the code for other layouts.
  shape.groups = shape.input.channel = shape.output.channel = 1;
  shape.channels &= ~15, shape.filters &= ~15;
  shape.height.stride = shape.width.stride = kWindow == kDownsampling ? 2 : 1;
  shape.height.dilation = shape.width.dilation = 1;
  shape.assume_flat();
  schedule.serial_slices = 1;
  if (kNetwork == kVideo || kResamples) norm = nullptr;
  if (kNetwork == kVideo) sums = nullptr;
  // The loader picks each tap's frame, so all taps have the same offset.
  if constexpr (kNetwork == kVideo && !kResamples)
    shape.depth.taps = x2 ? 3 : x1 ? 2 : 1, shape.depth.dilation = 0;

  using Window = typename WindowOf<kWindow, kAtomsM>::Type;
  const Epilogue<Real, kAtomsM, kTileN> epilogue{bias, skip, sums, layout};
  if constexpr (kWindow == kDownsampling) {
    Convolver<Real, Window, kAtomsM, kTileN>(shape, schedule).run({x0, shape}, weight, y, epilogue);
  } else {
    const Input<Real> input{{x0, x1, x2}, (const Affine*)norm, kWindow == kSquare && norm};
    Convolver<Real, Window, kAtomsM, kTileN, NormLoader<Real, Window>>(shape, schedule)
        .run({input, shape}, weight, y, epilogue);
  }
}
