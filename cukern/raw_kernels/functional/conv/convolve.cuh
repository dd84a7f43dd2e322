// A convolution as an implicit matrix product: output pixels times filters, over taps and channels.
//
// A block takes a tile of pixels and a panel of filters at a time. Its last warpgroup fills a ring
// with stages, each a window of the input and the weights for it. The other two multiply their own
// pixels, and hand the sums to an epilogue.
#pragma once
#include "common/output_tile.cuh"
#include "common/pipeline.cuh"
#include "functional/conv/loader.cuh"
#include "functional/conv/windows.cuh"

struct Schedule {
  int tiles;  // Counts every part, of every panel of filters, for every tile of pixels.
  int slots;
  // Tensor cores truncate their sums, and in a long one that adds up to more than float32 allows.
  // So float32 sums are emptied into the output after this many stages, and start again.
  int segment_stages;
  // Tiles of one slab that are too few for the card share the depth out, `part_units` to each part.
  int parts;
  int part_units;
};

template <class Real, class Window, int kSlabs, int kWidth,
          class Loader = WindowLoader<Real, Window>>
class Convolver {
 public:
  using Place = OutputTile<Real, kSlabs, kWidth>;
  using Sums = typename Place::Sums;

  __device__ Convolver(const Convolution& conv, const Schedule& schedule)
      : conv_(conv),
        schedule_(schedule),
        units_(ceil_div(Window::depth(conv), kUnitDepth<Real>)),
        panels_(ceil_div(conv.filters, kWidth)),
        ring_{&block_shared<RingBarriers>(), 0, Loader::kVec8s + Window::kUnits * kUnitVec8s,
              schedule.slots} {
    if (threadIdx.x == 0)
      ring_.barriers->initialize(kConsumers * kWarpgroupSize, kProducerThreads + kWarpgroupSize);
    __syncthreads();
  }

  // Stores the convolution of the loader's input in y. epilogue.prepare(output_tile) runs beside a
  // tile's last products. Then epilogue.finish(sums, output_tile, window's number) sees them, and
  // may change them. Several parts store their sums in `partials` instead, each laid out as y is.
  template <class Epilogue>
  __device__ void run(Loader loader, const uint16_t* weight, Real* y, Epilogue epilogue,
                      float* partials = nullptr) {
    const int warpgroup = warpgroup_index();
    if (warpgroup == kConsumers) {
      if constexpr (kLends) give_up_registers<kLoaderRegisters>();
      load(loader, (const Shared*)weight);
    } else {
      if constexpr (kLends) take_registers<kConsumers, kLoaderRegisters>();
      multiply(warpgroup, loader.copies(), y, partials, epilogue);
    }
  }

 private:
  using Shared = typename Loader::Shared;
  static constexpr int kLoaderRegisters = Loader::kKeptRegisters;
  static constexpr bool kLends = kLoaderRegisters && kSlabs * kWidth > 128;
  using Products = Tile<Part<Real>, kSlabs, Window::kSpan * kWidth>;
  // The weights that a pass has for one Vec8 of a window, and for one unit.
  static constexpr int kHalfVec8s = Window::kPatches * Window::kSpan * kWidth;
  static constexpr int kUnitVec8s = 2 * kHalfVec8s;

  // Blocks that run together share their input, since the filters vary fastest.
  struct Task {
    Window window;
    int number, group, panel;
  };

  __device__ Task task(uint32_t tile) const {
    const uint32_t panels = panels_, groups = conv_.groups;
    tile /= parts();
    const uint32_t number = tile / panels / groups;
    return {Window(conv_, number), int(number), int(tile / panels % groups), int(tile % panels)};
  }

  __device__ uint32_t parts() const { return kSlabs == 1 ? schedule_.parts : 1; }

  struct Units {
    int begin, end;
  };

  __device__ Units units_of(uint32_t tile) const {
    if (parts() == 1) return {0, units_};
    const int begin = tile % parts() * schedule_.part_units;
    return {begin, min(begin + schedule_.part_units, units_)};
  }

  __device__ void load(Loader loader, const Shared* weight) {
    const int passes = Window::passes(conv_), depth = Window::depth(conv_);
    for (uint32_t tile = blockIdx.x; tile < schedule_.tiles; tile += gridDim.x) {
      const Task task = this->task(tile);
      const int64_t first_unit =
          int64_t(task.window.matrix(task.group) * panels_ + task.panel) * units_;
      const Units units = units_of(tile);
      for (int pass = 0; pass < passes; ++pass) {
        loader.aim(task.window, pass);
        for (int unit = units.begin; unit < units.end; unit += Window::kUnits) {
          const int done = unit * kUnitDepth<Real>;
          const Shared* from = weight + (2 * (first_unit + unit) * passes + pass) * kHalfVec8s;
          loader.load(ring_.offset(), task.group * depth + done, depth - done,
                      [&]() -> Barrier& { return claim(from, passes, units_ - unit); });
          ring_.advance();
        }
      }
    }
  }

  // Waits for the slot, and starts the copy of its weights.
  __device__ Barrier& claim(const Shared* weight, int64_t passes, int units_left) const {
    constexpr int kBytes = kHalfVec8s * sizeof(Shared);
    Barrier& barrier = ring_.claim();
    if (threadIdx.x % kWarpgroupSize < kProducerThreads) {
      const int halves = 2 * min(units_left, Window::kUnits);
      Shared* to = ring_.data() + Loader::kVec8s;
      if (passes == 1)
        barrier.copy(to, weight, halves * kBytes);
      else
#pragma unroll 1
        for (int half = 0; half < halves; ++half)
          barrier.copy(to + half * kHalfVec8s, weight + half * passes * kHalfVec8s, kBytes);
      barrier.arrive_after_copies(halves * kBytes);
    }
    return barrier;
  }

  template <class Epilogue>
  __device__ void multiply(int consumer, bool fence, Real* y, float* partials, Epilogue& epilogue) {
    Products products;
    int unit = 0;
    for (uint32_t tile = blockIdx.x; tile < schedule_.tiles; tile += gridDim.x) {
      const int units = units_of(tile).end - units_of(tile).begin;
      const int stages = Window::passes(conv_) * ceil_div(units, Window::kUnits);
      const int segment_stages = kIsSplit<Real> ? schedule_.segment_stages : stages;
      for (int done = 0; done < stages; done += segment_stages) {
        const int last_slot = queue_stages(products, consumer, fence,
                                           min(segment_stages, stages - done), units, unit);
        const Task task = this->task(tile);
        const Place output_tile = find_output_tile(task, consumer);
        const bool is_last = done + segment_stages >= stages;
        if (is_last) epilogue.prepare(output_tile);
        products.wait();
        ring_.release(last_slot);
        auto&& sums = sums_of(products);
        const auto finish = [&](auto* target) {
          if constexpr (kIsSplit<Real>)
            if (done > 0) output_tile.add(sums, target);
          if (is_last) epilogue.finish(sums, output_tile, task.number);
          output_tile.store(sums, target);
        };
        float* part = partials + tile % parts() * conv_.images * conv_.output.image;
        if constexpr (kIsSplit<Real>)
          finish(parts() > 1 ? part : y);
        else
          parts() > 1 ? output_tile.store(sums, part) : finish(y);
      }
    }
  }

  __device__ static decltype(auto) sums_of(Products& products) {
    if constexpr (Window::kSpan > 1)
      return Window::template fold<Sums>(products);
    else
      return products;
  }

  // A slot is released one stage late, so that the tensor cores always have work queued. The last
  // stage is left running, and its slot is returned.
  __device__ int queue_stages(Products& products, int consumer, bool fence, int stages, int units,
                              int& unit) {
    int used_slot = 0;
    for (int stage = 0; stage < stages; ++stage) {
      const auto pixels = [&](int step) {
        const Patch patch = Window::patch(consumer * kSlabs, step % Window::kPatches);
        return Loader::operand(ring_.offset(), patch, step / Window::kPatches);
      };
      const auto filters = [&](int step) {
        const int first =
            step / Window::kPatches * kUnitVec8s + step % Window::kPatches * Window::kSpan * kWidth;
        return Operand{ring_.offset() + Loader::kVec8s + first, kHalfVec8s};
      };
      ring_.await();
      if (fence) fence_shared_writes();  // For what copy_vec8() wrote.
      multiply_some_units<Real, Window::kUnits, Window::kPatches>(products, units - unit, pixels,
                                                                  filters, stage > 0);
      if (stage > 0) {
        products.template wait<1>();
        ring_.release(used_slot);
      }
      used_slot = ring_.slot;
      ring_.advance();
      unit = unit + Window::kUnits < units ? unit + Window::kUnits : 0;
    }
    return used_slot;
  }

  __device__ Place find_output_tile(const Task& task, int consumer) const {
    Place output_tile{task.group * conv_.filters + task.panel * kWidth,
                      conv_.filters - task.panel * kWidth, conv_.output.channel,
                      conv_.filters % Place::kLength == 0};
    const int first_row = opaque(consumer) * kSlabs * kSlabRows;
#pragma unroll
    for (int i = 0; i < Sums::kRows; ++i)
      output_tile.offsets[i] = task.window.target(first_row + Sums::row(i));
    return output_tile;
  }

  const Convolution& conv_;
  const Schedule schedule_;
  const int units_, panels_;
  Ring<Shared> ring_;
};
