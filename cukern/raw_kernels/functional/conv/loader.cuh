// Loads a window of the input into shared memory. A window of 128 bytes a pixel is stored as
// one swizzled line for each pixel. Any other is stored as planes: one Vec8 of every pixel, then
// the next.
//
// The producer warpgroup reads the caller's tensor directly, so that neither the layout nor the
// padding costs an extra pass over memory.
#pragma once
#include "common/barrier.cuh"
#include "common/unaligned.cuh"
#include "functional/conv/windows.cuh"

template <class Real, class Window>
class WindowLoader {
 public:
  using Shared = Vec8<MmaType<Real>>;
  // The stride between planes, in Vec8s. The padding keeps a pixel's Vec8s in different banks.
  static constexpr int kPlane = ceil_div(Window::kPixels, 8) * 8 + 4 / Window::kChunks;
  static constexpr int kVec8s = 2 * Window::kChunks * kPlane;

  // The registers that the producer keeps, or 0 to keep all. In float32 the consumers need more.
  static constexpr int kKeptRegisters = !kIsFloat32<Real> ? 0 : Window::kChunks > 1 ? 104 : 88;

  __device__ WindowLoader(const Real* x, const Convolution& conv) : x_(x), conv_(conv) {}

  // Whether some of the window may come by copy_vec8().
  __device__ bool copies() const { return true; }

  // The operand for one K chunk of a patch, in the stage that starts at Vec8 number `base`.
  __device__ static Operand operand(int base, Patch patch, int k_chunk) {
    return {base + patch.first * kPixelStride + 2 * k_chunk * kVec8Stride, kVec8Stride,
            patch.pitch * kPixelStride, patch.atom_pitch * kPixelStride, kSwizzled};
  }

  // Each thread computes the addresses of a few pixels. The rest of its warp gets them by shuffles.
  __device__ void set_window(const Window& window, int pass) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (pass == 0 || !kHasSpareRegisters)
        coords_[round] = window.locate(pixel(round, lane_index()));
      sources_[round] = window.source(coords_[round], pass);
    }
  }

  // Loads up to `count` channels, from channel `first` on. It calls acquire() for the stage's
  // barrier as late as it can, and every thread arrives at that barrier.
  template <class Acquire>
  __device__ void load(int base, int first, int count, Acquire acquire) const {
    const bool contiguous = conv_.input.channel == 1,
               whole = conv_.channels % kFullVector<Real> == 0;
    if constexpr (kHasSpareRegisters)
      if (contiguous && !whole && !has_last_pixel())
        return load_through_registers<kUnaligned>(base, first, count, acquire);
    if (!contiguous || !whole)
      load_through_registers<kScattered>(base, first, count, acquire);
    else
      copy(base, first, count, acquire());
  }

 private:
  static constexpr int kRounds = ceil_div(Window::kPixels, kWarpgroupSize);
  static constexpr int kLoadedRegisters = 96, kUnalignedRegisters = 12;
  // Whether there are registers to keep the pixels' coordinates, and to load unaligned K chunks.
  static constexpr bool kHasSpareRegisters =
      !kIsFloat32<Real> || kRounds <= (Window::kChunks > 1 ? 1 : 3);
  static constexpr bool kSwizzled = Window::kChunks == kLineChunks;
  static constexpr int kPixelStride = kSwizzled ? kLineVec8s : 1,
                       kVec8Stride = kSwizzled ? 1 : kPlane;

  // The address of a pixel's Vec8. The swizzle repeats every 8 lines, and writing it that way lets
  // a thread's many addresses share registers.
  __device__ static Shared* place(int base, int round, uint32_t lane, int vec8) {
    const int near = base + lane % 8 * kPixelStride + vec8 * kVec8Stride;
    return (Shared*)dynamic_shared() + pixel(round, lane / 8 * 8) * kPixelStride +
           (kSwizzled ? swizzle(near) : near);
  }

  __device__ static int pixel(int round, int lane) {
    return round * kWarpgroupSize + threadIdx.x % kWarpgroupSize / kWarpSize * kWarpSize + lane;
  }

  __device__ static bool exists(int round, int lane) {
    return (round + 1) * kWarpgroupSize <= Window::kPixels || pixel(round, lane) < Window::kPixels;
  }

  // Loads with cp.async. Neighboring lanes take neighboring Vec8s of a pixel. Shuffles compete with
  // the tensor cores for shared memory, so in a wide window each lane takes two Vec8s for each
  // shuffle.
  __device__ void copy(int base, int first, int count, Barrier& barrier) const {
    constexpr int kEach = Window::kChunks > 2 ? 2 : 1, kLanes = 2 * Window::kChunks / kEach;
    constexpr int kLength = kFullVector<Real>;
    const int own = lane_index() % kLanes, first_owner = lane_index() / kLanes;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const bool inside = sources_[round] != kNowhere;
      const uint32_t inside_mask = __ballot_sync(kWholeWarp, inside) >> first_owner;
      const auto address = int64_t(x_ + (inside ? sources_[round] : 0) + first);
      const Real* from[kLanes];
#pragma unroll
      for (int i = 0; i < kLanes; ++i)
        from[i] =
            (const Real*)__shfl_sync(kWholeWarp, address, i * kWarpSize / kLanes + first_owner) +
            kLength * own;
      barrier.copy_vec8s<kLanes * kEach>([&](int item) {
        const int done = item / kEach * kWarpSize / kLanes, skip = item % kEach * kLanes;
        const int owner = done + first_owner;
        return Vec8Copy{place(base, round, owner, own + skip), from[item / kEach] + kLength * skip,
                        (inside_mask >> done & 1) && kLength * (own + skip) < count,
                        exists(round, owner)};
      });
    }
    barrier.arrive_after_vec8s();
  }

  // Whether this warp has the input's last pixel, past which an UnalignedKChunk would read.
  __device__ bool has_last_pixel() const {
    bool found = false;
#pragma unroll
    for (const int64_t source : sources_)
      found |= source == conv_.images * conv_.input.image - conv_.input.pixel;
    return __ballot_sync(kWholeWarp, found);
  }

  // How a K chunk that cannot be copied lies in memory: contiguous but unaligned, or strided.
  enum Access { kUnaligned, kScattered };

  template <Access kAccess>
  __device__ auto read(const Real* from, int count) const {
    if constexpr (kAccess == kUnaligned)
      return UnalignedKChunk<Real>::read(from, count);
    else
      return KChunk<Real>::template read<false>(from, conv_.input.channel, count);
  }

  // Neighboring lanes take the K chunks of one pixel, or neighboring pixels if the channels are
  // strided.
  template <Access kAccess, int kFirstRound = 0, class Acquire>
  __device__ void load_through_registers(int base, int first, int count, Acquire acquire) const {
    using Loaded = decltype(read<kAccess>(x_, 0));
    constexpr int kLanes = kAccess == kScattered ? 1 : Window::kChunks;
    // A value that is loaded alone takes a whole register, however short it is.
    constexpr int kChunkRegisters = kAccess == kScattered ? kChunkK<Real> : kUnalignedRegisters;
    constexpr int kBatch = kLoadedRegisters / (Window::kChunks * kChunkRegisters),
                  kLeft = kRounds - kFirstRound;
    constexpr int kItems = (kBatch < kLeft ? kBatch : kLeft) * Window::kChunks;
    const auto for_items = [&](auto visit) {
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const int round = kFirstRound + item / Window::kChunks, turn = item % Window::kChunks;
        const int owner = (turn % kLanes * kWarpSize + lane_index()) / kLanes;
        const int k_chunk = kLanes > 1 ? lane_index() % kLanes : turn;
        const int64_t source =
            kLanes > 1 ? __shfl_sync(kWholeWarp, sources_[round], owner) : sources_[round];
        const bool present = source != kNowhere && exists(round, owner);
        visit(item, round, owner, k_chunk, source, present ? count - k_chunk * kChunkK<Real> : 0);
      }
    };

    Loaded k_chunks[kItems];
    const int64_t stride = kAccess == kScattered ? conv_.input.channel : 1;
    for_items([&](int item, int, int, int k_chunk, int64_t source, int left) {
      k_chunks[item] =
          read<kAccess>(x_ + source + stride * (first + k_chunk * kChunkK<Real>), left);
    });
    Barrier& barrier = acquire();
    for_items([&](int item, int round, int owner, int k_chunk, int64_t, int) {
      if (exists(round, owner))
        k_chunks[item].store(place(base, round, owner, 2 * k_chunk),
                             place(base, round, owner, 2 * k_chunk + 1));
    });
    if constexpr (kBatch < kLeft)
      load_through_registers<kAccess, kFirstRound + kBatch>(base, first, count,
                                                            [&]() -> Barrier& { return barrier; });
    else
      barrier.arrive_after_stores();
  }

  const Real* x_;
  const Convolution& conv_;
  typename Window::Coord coords_[kRounds];
  int64_t sources_[kRounds];
};
