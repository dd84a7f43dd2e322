// Brings a window of the input into shared memory: as a swizzled line of Vec8s for each pixel if
// it is that deep, and otherwise as a plane of pixels for each Vec8.
//
// One warpgroup does it, straight from the caller's tensor, so that neither layout, padding nor the
// split of float32 costs a pass over memory.
#pragma once
#include "common/barrier.cuh"
#include "common/unaligned.cuh"
#include "functional/conv/windows.cuh"

template <class Real, class Window>
class WindowLoader {
 public:
  using Shared = Vec8<Part<Real>>;
  // Vec8s from one plane to the next. The extra keeps a pixel's Vec8s in different banks.
  static constexpr int kPlane = ceil_div(Window::kPixels, 8) * 8 + 4 / Window::kUnits;
  static constexpr int kVec8s = 2 * Window::kUnits * kPlane;

  // Adding a large tile to a float32 output takes registers, which the loader can spare. With
  // 0 it keeps all that it has.
  static constexpr int kKeptRegisters = kIsSplit<Real> ? 104 : 0;

  __device__ WindowLoader(const Real* x, const Convolution& conv) : x_(x), conv_(conv) {}

  // Whether some of the window may come by copy_vec8().
  __device__ bool copies() const { return !kIsSplit<Real>; }

  // One unit of a patch of the window that is at Vec8 number `slot`.
  __device__ static Operand operand(int slot, Patch patch, int unit) {
    return {slot + patch.first * kPixelStep + 2 * unit * kVec8Step, kVec8Step,
            patch.pitch * kPixelStep, patch.slab_pitch * kPixelStep, kSwizzled};
  }

  // Each thread finds a few of the window's pixels, and tells the rest of its warp when asked.
  __device__ void aim(const Window& window, int pass) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (pass == 0 || !kHasRoom) spots_[round] = window.locate(pixel(round, lane_index()));
      sources_[round] = window.source(spots_[round], pass);
    }
  }

  // Loads up to `count` channels from channel `first` on. It calls claim() for the barrier, as late
  // as it can, and arrives at it in every thread.
  template <class Claim>
  __device__ void load(int slot, int first, int count, Claim claim) const {
    const bool adjoin = conv_.input.channel == 1, whole = conv_.channels % kFullVector<Real> == 0;
    if constexpr (kHasRoom)
      if (adjoin && !whole && !has_last_pixel())
        return load_through_registers<kUnaligned>(slot, first, count, claim);
    if (!adjoin || !whole)
      load_through_registers<kScattered>(slot, first, count, claim);
    else if constexpr (kIsSplit<Real>)
      load_through_registers<kWhole>(slot, first, count, claim);
    else
      copy(slot, first, count, claim());
  }

 private:
  static constexpr int kRounds = ceil_div(Window::kPixels, kWarpgroupSize);
  static constexpr int kLoadedRegisters = 96, kUnalignedRegisters = 12;
  // Whether registers are left to remember its pixels' spots, and for loose units.
  static constexpr bool kHasRoom = !kIsSplit<Real> || kRounds * Window::kUnits <= 4;
  // Split units are paired by their distance, which a swizzled operand cannot give.
  static constexpr bool kSwizzled = 2 * Window::kUnits == kLineVec8s && !kIsSplit<Real>;
  static constexpr int kPixelStep = kSwizzled ? kLineVec8s : 1, kVec8Step = kSwizzled ? 1 : kPlane;

  // The swizzle repeats every 8 lines. Saying so lets a thread's many places share their registers.
  __device__ static Shared* place(int slot, int round, uint32_t lane, int vec8) {
    const int near = slot + lane % 8 * kPixelStep + vec8 * kVec8Step;
    return (Shared*)dynamic_shared() + pixel(round, lane / 8 * 8) * kPixelStep +
           (kSwizzled ? swizzle(near) : near);
  }

  __device__ static int pixel(int round, int lane) {
    return round * kWarpgroupSize + threadIdx.x % kWarpgroupSize / kWarpSize * kWarpSize + lane;
  }

  __device__ static bool exists(int round, int lane) {
    return (round + 1) * kWarpgroupSize <= Window::kPixels || pixel(round, lane) < Window::kPixels;
  }

  // Neighboring lanes take a pixel's neighboring Vec8s. Shuffles wait in line with the tensor
  // cores for shared memory, so a lane takes several Vec8s of a deep pixel.
  __device__ void copy(int slot, int first, int count, Barrier& barrier) const {
    constexpr int kEach = Window::kUnits > 2 ? 2 : 1, kLanes = 2 * Window::kUnits / kEach;
    const int own = lane_index() % kLanes, first_owner = lane_index() / kLanes;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const bool inside = sources_[round] != kNowhere;
      const uint32_t insiders = __ballot_sync(kWholeWarp, inside) >> first_owner;
      const auto address = int64_t(x_ + (inside ? sources_[round] : 0) + first);
#pragma unroll
      for (int done = 0; done < kWarpSize; done += kWarpSize / kLanes) {
        const int owner = done + first_owner;
        const Real* from = (const Real*)__shfl_sync(kWholeWarp, address, owner) + 8 * own;
#pragma unroll
        for (int skip = 0; skip < kEach * kLanes; skip += kLanes)
          if (exists(round, owner))
            barrier.copy_vec8(place(slot, round, owner, own + skip), from + 8 * skip,
                              (insiders >> done & 1) && 8 * (own + skip) < count);
      }
    }
    barrier.arrive_after_vec8s();
  }

  // Whether this warp has the input's last pixel, after which an UnalignedUnit would read too far.
  __device__ bool has_last_pixel() const {
    bool found = false;
#pragma unroll
    for (const int64_t source : sources_)
      found |= source == conv_.images * conv_.input.image - conv_.input.pixel;
    return __ballot_sync(kWholeWarp, found);
  }

  // How a unit's values lie: in aligned vectors, side by side, or anywhere.
  enum Fit { kWhole, kUnaligned, kScattered };

  template <Fit kFit>
  __device__ auto read(const Real* from, int count) const {
    if constexpr (kFit == kUnaligned)
      return UnalignedUnit<Real>::read(from, count);
    else if constexpr (kFit == kWhole)
      return Unit<Real>::template read<true>(from, 1, count);
    else
      return Unit<Real>::template read<false>(from, conv_.input.channel, count);
  }

  // Neighboring lanes take a pixel's units, or neighboring pixels if their values are scattered.
  template <Fit kFit, int kFirstRound = 0, class Claim>
  __device__ void load_through_registers(int slot, int first, int count, Claim claim) const {
    using Loaded = decltype(read<kFit>(x_, 0));
    constexpr int kLanes = kFit == kScattered ? 1 : Window::kUnits;
    // A value that is loaded alone takes a whole register, however short it is.
    constexpr int kUnitRegisters = kFit == kScattered   ? kUnitDepth<Real>
                                   : kFit == kUnaligned ? kUnalignedRegisters
                                                        : 8;
    constexpr int kBatch = kLoadedRegisters / (Window::kUnits * kUnitRegisters),
                  kLeft = kRounds - kFirstRound;
    constexpr int kItems = (kBatch < kLeft ? kBatch : kLeft) * Window::kUnits;
    const auto for_items = [&](auto visit) {
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const int round = kFirstRound + item / Window::kUnits, turn = item % Window::kUnits;
        const int owner = (turn % kLanes * kWarpSize + lane_index()) / kLanes;
        const int unit = kLanes > 1 ? lane_index() % kLanes : turn;
        const int64_t source =
            kLanes > 1 ? __shfl_sync(kWholeWarp, sources_[round], owner) : sources_[round];
        const bool present = source != kNowhere && exists(round, owner);
        visit(item, round, owner, unit, source, present ? count - unit * kUnitDepth<Real> : 0);
      }
    };

    Loaded units[kItems];
    const int64_t step = kFit == kScattered ? conv_.input.channel : 1;
    for_items([&](int item, int, int, int unit, int64_t source, int left) {
      units[item] = read<kFit>(x_ + source + step * (first + unit * kUnitDepth<Real>), left);
    });
    Barrier& barrier = claim();
    for_items([&](int item, int round, int owner, int unit, int64_t, int) {
      if (exists(round, owner))
        units[item].store(place(slot, round, owner, 2 * unit),
                          place(slot, round, owner, 2 * unit + 1));
    });
    if constexpr (kBatch < kLeft)
      load_through_registers<kFit, kFirstRound + kBatch>(slot, first, count,
                                                         [&]() -> Barrier& { return barrier; });
    else
      barrier.arrive_after_stores();
  }

  const Real* x_;
  const Convolution& conv_;
  typename Window::Spot spots_[kRounds];
  int64_t sources_[kRounds];
};
