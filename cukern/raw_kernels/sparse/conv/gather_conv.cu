// A sparse convolution as an implicit GEMM: M is the outputs, N the filters, and K the channels of
// the taps that a tile of outputs uses. The channels must fill whole vectors.
//
// Two consumer warpgroups each multiply half of the tile. Of the producer warps, one is the
// scheduler (see tile_scheduler.cuh), one copies each K tile's weights into the pipeline, and the
// rest gather its rows. With split-K, each slice stores its accumulators in `partials`, as
// [slice][output][channel], for split_k.cu. Serial slices use it as scratch.
//
// A stage holds a swizzled line of 128 bytes for each gathered row, then the weights for those
// channels, and in float32 their scales. The weight has a panel for each group, tile of filters and
// tap.
#include "common/output_tile.cuh"
#include "common/panels.cuh"
#include "common/slices.cuh"
#include "sparse/conv/tile_scheduler.cuh"

template <int kGatherers>
constexpr int kWarpgroups = kConsumers + ceil_div(kGatherers + 2, 4);

template <class Real, int kAtomsM, int kTileN, int kGatherers>
struct GatherConv {
  static constexpr int kConsumerRows = kAtomsM * kAtomM, kRows = kConsumers * kConsumerRows;
  static constexpr int kRowVec8s = kRows * kLineVec8s, kGatheredRows = kRows / kGatherers;
  using Shared = Vector<Real, kFullVector<Real>>;
  using Output = OutputTile<Real, kAtomsM, kTileN>;
  using Weights = Panel<kIsFloat32<Real>>;
  static constexpr int kScales = kRowVec8s + kTileN * kLineVec8s;

  const uint16_t* weight;
  const Layer& layer;
  const Schedule& schedule;
  ItemPipeline items;
  Pipeline<Shared> pipeline;
  const int k_chunks = ceil_div(layer.channels, kChunkK<Real>);
  const uint32_t group_panels = ceil_div(layer.filters, kTileN);

  // How many Vec8s of a line hold channels, or the zeros that pad them to a whole K chunk.
  __device__ int vec8s_in(int line) const {
    return 2 * min(k_chunks - line * kLineChunks, kLineChunks);
  }

  __device__ void copy_weights() {
    constexpr int kScaleBytes = Weights::scales_size(kTileN) * sizeof(Shared);
    const Weights layout{kTileN, 1, k_chunks};
    for (Command command = next_command(); command.action != kStop; command = next_command()) {
      finish_item();
      if (command.action == kStore) continue;
      const auto [tap, consumers, first_line, end_line] = command.multiply;
      const Shared* panel =
          (const Shared*)weight + (int64_t(command.panel) * schedule.taps + tap) * layout.size();
      for (int line = first_line; line < end_line; ++line, pipeline.advance()) {
        const int bytes = vec8s_in(line) * kTileN * sizeof(Shared);
        Barrier& barrier = pipeline.acquire();
        barrier.copy<kProducerLanes>(pipeline.data() + kRowVec8s,
                                     panel + layout.chunk(line * kLineChunks), bytes);
        if constexpr (kIsFloat32<Real>)
          barrier.copy<kProducerLanes>(pipeline.data() + kScales,
                                       panel + layout.scales(line * kLineChunks), kScaleBytes);
        barrier.arrive_after_copies(bytes + kScaleBytes);
      }
    }
  }

  __device__ void gather(int warp, const Real* x) {
    if (vec8s_in(0) > kLineVec8s / 2)
      gather_lines<kLineVec8s>(warp, x);
    else
      gather_lines<kLineVec8s / 2>(warp, x);
  }

  // kLanes lanes copy one line. Each lane copies the same Vec8 of all its rows, which come in
  // groups of four.
  template <int kLanes>
  __device__ void gather_lines(int warp, const Real* x) {
    const int first_row = warp * kGatheredRows + lane_index() / kLanes * 4;
    const int vec8 = lane_index() % kLanes;
    for (Command command = next_command(); command.action != kStop;
         finish_item(), command = next_command()) {
      if (command.action == kStore) continue;
      const auto [tap, consumers, first_line, end_line] = command.multiply;
      const Real* group = x + command.panel / group_panels * layer.channels;
      for (int line = first_line; line < end_line; ++line, pipeline.advance()) {
        const int channel = (line * kLineVec8s + vec8) * kFullVector<Real>;
        Barrier& barrier = pipeline.acquire();
        if (consumers >> first_row / kConsumerRows & 1 && vec8 < vec8s_in(line))
          gather_vec8s<4 * kWarpSize / kLanes>(barrier, group + channel, layer.channels - channel,
                                               first_row, vec8);
        barrier.arrive_after_vec8s();
      }
    }
  }

  // Copies four rows out of every kRound. `first` points into row 0, which has `count` channels
  // from there on.
  template <int kRound>
  __device__ void gather_vec8s(Barrier& barrier, const Real* first, int count, int first_row,
                               int vec8) const {
    constexpr int kRounds = kGatheredRows / kRound;
    const uint32_t pitch = layer.groups * layer.channels * sizeof(Real);
    const uint32_t bound = count > 0 ? kNowhere : 0;
    FourRows rows[kRounds];
#pragma unroll
    for (int i = 0; i < kRounds; ++i)
      rows[i] = *(const FourRows*)(work_item<kRows>(items).rows + first_row + i * kRound);
    barrier.copy_vec8s<4 * kRounds>([&](int i) {
      const uint32_t row = rows[i / 4].values[i % 4];
      Shared* to = (Shared*)dynamic_shared() + i / 4 * kRound * kLineVec8s +
                   (pipeline.offset() + swizzle((first_row + i % 4) * kLineVec8s + vec8));
      return Vec8Copy{to, (const char*)first + uint64_t(row) * pitch, row < bound};
    });
  }

  __device__ Command next_command() const {
    items.wait();
    return work_item<kRows>(items).command;
  }

  __device__ void finish_item() {
    items.release(items.stage);
    items.advance();
  }

  __device__ void multiply(int consumer, const Real* bias, const Activation<float>& activation,
                           Real* y, float* partials, int count) {
    typename Output::Accumulators acc;
    for (Command command = next_command(); command.action != kStop; command = next_command()) {
      acc.clear();
      acc.wait();  // Keeps the clearing here, or ptxas would serialize the products.
      int used_stage = kNowhere;
      for (; command.action == kMultiply; command = next_command()) {
        finish_item();
        for (int line = command.multiply.first_line; line < command.multiply.end_line; ++line)
          multiply_k_tile(acc, consumer, command.multiply.consumers >> consumer & 1, line,
                          used_stage);
      }
      const Output output_tile = find_output_tile(command.panel, consumer);
      finish_item();
      acc.wait();
      if (used_stage != kNowhere) pipeline.release(used_stage);

      if (kIsFloat32<Real> && schedule.serial_slices > 1 &&
          !add_earlier_slices(acc, partials, command.slice, schedule.serial_slices))
        continue;
      if (schedule.split_k > 1) {
        output_tile.store(acc,
                          partials + int64_t(command.slice) * count * layer.groups * layer.filters);
      } else {
        if (bias) output_tile.add_to_channels(acc, bias);
        output_tile.activate(acc, activation);
        output_tile.store(acc, y);
      }
    }
  }

  __device__ void multiply_k_tile(typename Output::Accumulators& acc, int consumer, bool has_rows,
                                  int line, int& used_stage) {
    const auto rows = [&](int k_chunk) {
      return Operand{pipeline.offset() + consumer * kConsumerRows * kLineVec8s + 2 * k_chunk, 1,
                     8 * kLineVec8s, kAtomM * kLineVec8s, true};
    };
    const auto filters = [&](int k_chunk) {
      return Operand{pipeline.offset() + kRowVec8s + 2 * k_chunk * kTileN, kTileN};
    };
    pipeline.wait();
    if (has_rows) {
      if constexpr (!kIsFloat32<Real>) fence_async_proxy();  // For what copy_vec8() wrote.
      const LineScales<kTileN> scales{{pipeline.offset() + kScales}};
      multiply_up_to<Real, kLineChunks>(acc, k_chunks - line * kLineChunks, rows, filters, scales,
                                        true);
      if constexpr (kIsFloat32<Real>) add_small_products(acc, rows, scales, weight);
    }
    if constexpr (kReleasesLate<Real>) {
      if (!has_rows) acc.begin(), acc.commit();
      acc.template wait<1>();
      if (used_stage != kNowhere) pipeline.release(used_stage);
      used_stage = pipeline.stage;
    } else {
      pipeline.release_for_bulk_copy(pipeline.stage);
    }
    pipeline.advance();
  }

  __device__ Output find_output_tile(int panel, int consumer) const {
    const int done = panel % group_panels * kTileN;
    Output output_tile{int(panel / group_panels) * layer.filters + done, layer.filters - done, 1,
                       layer.filters % Output::kLength == 0};
#pragma unroll
    for (int i = 0; i < Output::Accumulators::kRows; ++i) {
      const int64_t row =
          work_item<kRows>(items)
              .rows[opaque(consumer) * kConsumerRows + Output::Accumulators::row(i)];
      output_tile.offsets[i] = row == kNowhere ? kNowhere : row * (layer.groups * layer.filters);
    }
    return output_tile;
  }
};

template <class Real, int kAtomsM, int kTileN, int kGatherers>
__global__ void __launch_bounds__(kWarpgroups<kGatherers>* kWarpgroupSize, 1)
    gather_conv(const Real* x, const uint16_t* weight, const Real* bias, const float* affine,
                int relu, const int* rows, const int* masks, const int* tile_order, int* taken,
                Real* y, float* partials, int count, Layer layer, Schedule schedule) {
  using Conv = GatherConv<Real, kAtomsM, kTileN, kGatherers>;
  constexpr int kRows = Conv::kRows;
  // Stages start at multiples of 8 lines, so the swizzle is the same in each. The work items
  // follow.
  constexpr int kUsedVec8s = Conv::kScales + Conv::Weights::scales_size(kTileN);
  constexpr int kStageVec8s = ceil_div(kUsedVec8s, 8 * kLineVec8s) * 8 * kLineVec8s;
  Conv conv{weight,
            layer,
            schedule,
            {&block_shared<PipelineBarriers<kMaxItems>>(), schedule.stages * kStageVec8s,
             kItemVec8s<kRows>, schedule.items},
            {&block_shared<PipelineBarriers<>>(), 0, kStageVec8s, schedule.stages}};
  if (threadIdx.x == 0) {
    constexpr int kConsumerArrivals = kConsumers * kWarpgroupSize,
                  kProducerArrivals = kGatherers * kWarpSize + kProducerLanes;
    conv.items.barriers->initialize(kConsumerArrivals + kProducerArrivals,
                                    TileScheduler<kRows>::kArrivals);
    conv.pipeline.barriers->initialize(kConsumerArrivals, kProducerArrivals);
  }
  __syncthreads();

  const int warpgroup = warpgroup_index(), warp = threadIdx.x / kWarpSize - 4 * kConsumers;
  // Large tiles and the float32 split need more registers, which the producers can spare.
  constexpr int kProducers = kWarpgroups<kGatherers> - kConsumers;
  constexpr int kKept = kProducers > 1 ? 64 : kIsFloat32<Real> && kTileN > 128 ? 56 : 72;
  constexpr bool kMovesRegisters = kIsFloat32<Real> || (kProducers > 1 && kAtomsM * kTileN > 128);
  if (warpgroup < kConsumers) {
    if constexpr (kMovesRegisters) acquire_registers<kConsumers, kKept, kProducers>();
    return conv.multiply(warpgroup_index(), bias, {affine, bool(relu)}, y, partials, count);
  }
  if constexpr (kMovesRegisters) release_registers<kKept>();
  if (warp < kGatherers)
    conv.gather(warp, x);
  else if (warp == kGatherers)
    TileScheduler<kRows>{rows, masks, tile_order, count, schedule, conv.items}.run(taken);
  else if (warp == kGatherers + 1 && lane_index() < kProducerLanes)
    conv.copy_weights();
}
