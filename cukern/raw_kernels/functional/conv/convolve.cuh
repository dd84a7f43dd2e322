// Convolution as an implicit GEMM: M is the output pixels, N the filters, and K the taps and
// channels.
//
// A persistent block takes one tile of pixels and one panel of filters at a time. Its last
// warpgroup is the producer, which loads each K tile (a window of the input and its weights) into a
// stage of the pipeline. The two consumer warpgroups each multiply half of the pixels, and pass
// their accumulators to an epilogue.
#pragma once
#include "common/output_tile.cuh"
#include "common/panels.cuh"
#include "common/pipeline.cuh"
#include "common/slices.cuh"
#include "functional/conv/loader.cuh"
#include "functional/conv/windows.cuh"

struct Schedule {
  int tiles;  // Tiles of pixels, times panels of filters, times split_k.
  int stages;
  // Split-K: when tiles of one atom per consumer are too few to fill the GPU, each block sums a
  // slice of `slice_k_chunks` K chunks.
  int split_k;
  int slice_k_chunks;
  int serial_slices;  // In float32, one block may take this many in turn instead (see slices.cuh).
};

template <class Real, class Window, int kAtomsM, int kTileN,
          class Loader = WindowLoader<Real, Window>>
class Convolver {
 public:
  using Output = OutputTile<Real, kAtomsM, kTileN>;
  using Accumulators = typename Output::Accumulators;

  __device__ Convolver(const Convolution& conv, const Schedule& schedule)
      : conv_(conv),
        schedule_(schedule),
        k_chunks_(ceil_div(Window::k_size(conv), kChunkK<Real>)),
        panels_(ceil_div(conv.filters, kTileN)),
        pipeline_{&block_shared<PipelineBarriers<>>(), 0, kScales + Weights::scales_size(kTileN),
                  schedule.stages} {
    if (threadIdx.x == 0)
      pipeline_.barriers->initialize(kConsumers * kWarpgroupSize,
                                     kProducerThreads + kWarpgroupSize);
    __syncthreads();
  }

  // Stores the convolution of the loader's input in y. epilogue.prepare(output_tile) overlaps a
  // tile's last products. Then epilogue.finish(accumulators, output_tile, window number) may change
  // the result before it is stored. With split-K, each slice stores its accumulators in `partials`
  // instead, laid out as y is. Serial slices use it as scratch.
  template <class Epilogue>
  __device__ void run(Loader loader, const uint16_t* weight, Real* y, Epilogue epilogue,
                      float* partials = nullptr) {
    const int warpgroup = warpgroup_index();
    if (warpgroup == kConsumers) {
      if constexpr (kMovesRegisters) release_registers<kProducerRegisters>();
      produce(loader, (const Shared*)weight);
    } else {
      if constexpr (kMovesRegisters) acquire_registers<kConsumers, kProducerRegisters>();
      consume(warpgroup, loader.copies(), weight, y, partials, epilogue);
    }
  }

 private:
  using Shared = typename Loader::Shared;
  static constexpr int kProducerRegisters = Loader::kKeptRegisters;
  // A float32 product needs the accumulators of one more atom.
  static constexpr bool kMovesRegisters =
      kProducerRegisters && (kAtomsM + kIsFloat32<Real>)*kTileN > 128;
  using Weights = Panel<kIsFloat32<Real>>;
  using Products = Tile<MmaType<Real>, kAtomsM, Window::kSpan * kTileN>;
  // The Vec8s of weights that one pass needs for half a K chunk, and for a whole one.
  static constexpr int kHalfVec8s = Window::kPatches * Window::kSpan * kTileN;
  static constexpr int kChunkVec8s = 2 * kHalfVec8s;
  // A stage holds the window, its weights, and from here on their scales.
  static constexpr int kScales = Loader::kVec8s + Window::kChunks * kChunkVec8s;

  // Filters vary fastest, so that blocks that run together read the same input.
  struct Task {
    Window window;
    int number, group, panel;
  };

  __device__ Task task(uint32_t tile) const {
    const uint32_t panels = panels_, groups = conv_.groups;
    tile /= split_k();
    const uint32_t number = tile / panels / groups;
    return {Window(conv_, number), int(number), int(tile / panels % groups), int(tile % panels)};
  }

  __device__ uint32_t split_k() const { return kAtomsM == 1 ? schedule_.split_k : 1; }

  struct KRange {
    int begin, end;
  };

  // A block's next piece of work.
  struct Turn {
    uint32_t tile;
    int serial_slice;
  };

  __device__ int serial_slices() const { return kIsFloat32<Real> ? schedule_.serial_slices : 1; }

  __device__ Turn next(Turn turn) const {
    if (serial_slices() > 1 && ++turn.serial_slice < serial_slices()) return turn;
    return {turn.tile + gridDim.x};
  }

  __device__ KRange k_range_of(Turn turn) const {
    if (split_k() == 1 && serial_slices() == 1) return {0, k_chunks_};
    const int begin = (turn.tile % split_k() + turn.serial_slice) * schedule_.slice_k_chunks;
    return {begin, min(begin + schedule_.slice_k_chunks, k_chunks_)};
  }

  __device__ Weights layout(int passes) const {
    return {kTileN, passes * (kHalfVec8s / kTileN), k_chunks_};
  }

  __device__ void produce(Loader loader, const Shared* weight) {
    const int passes = Window::passes(conv_), k_size = Window::k_size(conv_);
    for (Turn turn{blockIdx.x}; turn.tile < schedule_.tiles; turn = next(turn)) {
      Task task = this->task(turn.tile);
      const KRange k_chunks = k_range_of(turn);
      for (int depth_tap = 0; depth_tap < conv_.depth.taps; ++depth_tap) {
        const int matrix = task.window.matrix(task.group) + depth_tap;
        const Shared* panel = weight + (matrix * panels_ + task.panel) * layout(passes).size();
        task.window.depth_tap = depth_tap;
        for (int pass = 0; pass < passes; ++pass) {
          loader.set_window(task.window, pass);
          for (int k_chunk = k_chunks.begin; k_chunk < k_chunks.end; k_chunk += Window::kChunks) {
            const int done = k_chunk * kChunkK<Real>;
            loader.load(pipeline_.offset(), task.group * k_size + done, k_size - done,
                        [&]() -> Barrier& { return acquire(panel, passes, pass, k_chunk); });
            pipeline_.advance();
          }
        }
      }
    }
  }

  // Waits until the stage is empty, and starts copying its weights.
  __device__ Barrier& acquire(const Shared* panel, int passes, int pass, int k_chunk) const {
    constexpr int kBytes = kHalfVec8s * sizeof(Shared);
    constexpr int kScaleBytes = Weights::scales_size(kTileN) * sizeof(Shared);
    Barrier& barrier = pipeline_.acquire();
    if (threadIdx.x % kWarpgroupSize < kProducerThreads) {
      const int halves = 2 * min(k_chunks_ - k_chunk, Window::kChunks);
      const Shared* from = panel + layout(passes).chunk(k_chunk) + int64_t(pass) * kHalfVec8s;
      Shared* to = pipeline_.data() + Loader::kVec8s;
      if (passes == 1)
        barrier.copy(to, from, halves * kBytes);
      else
#pragma unroll 1
        for (int half = 0; half < halves; ++half)
          barrier.copy(to + half * kHalfVec8s, from + int64_t(half) * passes * kHalfVec8s, kBytes);
      if constexpr (kIsFloat32<Real>)
        barrier.copy(pipeline_.data() + kScales, panel + layout(passes).scales(k_chunk),
                     kScaleBytes);
      barrier.arrive_after_copies(halves * kBytes + kScaleBytes);
    }
    return barrier;
  }

  template <class Epilogue>
  __device__ void consume(int consumer, bool fence, const uint16_t* weight, Real* y,
                          float* partials, Epilogue& epilogue) {
    Products products;
    if constexpr (kIsFloat32<Real> && kTakesTurns<Window::kPatches>) Turns::start();
    for (Turn turn{blockIdx.x}; turn.tile < schedule_.tiles; turn = next(turn)) {
      const int last_stage = issue_k_tiles(products, consumer, fence, weight, k_range_of(turn));
      const Task task = this->task(turn.tile);
      const Output output_tile = find_output_tile(task, consumer);
      epilogue.prepare(output_tile);
      products.wait();
      if (kReleasesLate<Real>) pipeline_.release(last_stage);
      auto&& acc = accumulators_of(products);
      if (serial_slices() > 1 &&
          !add_earlier_slices(acc, partials, turn.serial_slice, serial_slices()))
        continue;
      if (split_k() > 1) {
        output_tile.store(acc,
                          partials + turn.tile % split_k() * conv_.images * conv_.output.image);
      } else {
        epilogue.finish(acc, output_tile, task.number);
        output_tile.store(acc, y);
      }
    }
  }

  // Returns one accumulator for each output. A window with a span has several, which it adds up.
  __device__ static decltype(auto) accumulators_of(Products& products) {
    if constexpr (Window::kSpan > 1)
      return Window::template fold<Accumulators>(products);
    else
      return products;
  }

  // Returns the stage of the last K tile, which may still be running.
  __device__ int issue_k_tiles(Products& products, int consumer, bool fence, const uint16_t* weight,
                               KRange k_chunks) {
    const auto in_pass = [&] { return ceil_div(k_chunks.end - k_chunks.begin, Window::kChunks); };
    const int k_tiles = conv_.depth.taps * Window::passes(conv_) * in_pass();
    int used_stage = 0, k_chunk = k_chunks.begin;
    if constexpr (kIsFloat32<Real>) products.clear();
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      const auto pixels = [&](int step) {
        const Patch patch = Window::patch(consumer * kAtomsM, step % Window::kPatches);
        return Loader::operand(pipeline_.offset(), patch, step / Window::kPatches);
      };
      const auto filters = [&](int step) {
        const int first = step / Window::kPatches * kChunkVec8s +
                          step % Window::kPatches * Window::kSpan * kTileN;
        return Operand{pipeline_.offset() + Loader::kVec8s + first, kHalfVec8s};
      };
      const LineScales<kTileN> scales{{pipeline_.offset() + kScales}, k_chunk % kLineChunks};
      pipeline_.wait();
      if (fence && !kIsFloat32<Real>) fence_async_proxy();  // For what copy_vec8() wrote.
      multiply_up_to<Real, Window::kChunks, Window::kPatches>(products, k_chunks.end - k_chunk,
                                                              pixels, filters, scales, k_tile > 0);
      if constexpr (kIsFloat32<Real>)
        add_small_products<Window::kChunks, Window::kPatches>(
            products, pixels, scales, weight, [&] {
              return k_tile / in_pass() % Window::passes(conv_) * Window::kPatches * Window::kSpan;
            });
      if (kReleasesLate<Real> && k_tile > 0) {
        products.template wait<1>();
        pipeline_.release(used_stage);
      }
      used_stage = pipeline_.stage;
      if (!kReleasesLate<Real>) pipeline_.release_for_bulk_copy(used_stage);
      pipeline_.advance();
      k_chunk =
          k_chunk + Window::kChunks < k_chunks.end ? k_chunk + Window::kChunks : k_chunks.begin;
    }
    return used_stage;
  }

  __device__ Output find_output_tile(const Task& task, int consumer) const {
    Output output_tile{task.group * conv_.filters + task.panel * kTileN,
                       conv_.filters - task.panel * kTileN, conv_.output.channel,
                       conv_.filters % Output::kLength == 0};
    const int first_row = opaque(consumer) * kAtomsM * kAtomM;
#pragma unroll
    for (int i = 0; i < Accumulators::kRows; ++i)
      output_tile.offsets[i] = task.window.target(first_row + Accumulators::row(i));
    return output_tile;
  }

  const Convolution& conv_;
  const Schedule schedule_;
  const int k_chunks_, panels_;
  Pipeline<Shared> pipeline_;
};
