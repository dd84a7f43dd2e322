// A sparse convolution as an implicit matrix product: outputs times filters, over the taps that a
// tile of outputs has and the channels, which must fill whole vectors.
//
// Two warpgroups multiply half of the tile each. Of the warps after them, one plans (see
// tile_scheduler.cuh), one copies each stage's weights into a ring, and the rest gather its rows.
// With several parts, each stores its sums in `partials`, [part][output][channel], for
// add_parts.cu.
#include "sparse/conv/lines.cuh"
#include "sparse/conv/tile_scheduler.cuh"

// A warp has only a few copies in flight, so narrow tiles need more warps to keep them fed. The
// widest product needs more registers than a block of four warpgroups starts with.
template <int kWidth>
constexpr int kGatheringWarps = kWidth > 128 ? 2 : 4;

template <int kWidth>
constexpr int kWarpgroups = kConsumers + ceil_div(kGatheringWarps<kWidth> + 2, 4);

template <class Real, int kSlabs, int kWidth>
struct GatherConv {
  static constexpr int kConsumerRows = kSlabs * kSlabRows, kRows = kConsumers * kConsumerRows;
  static constexpr int kRowVec8s = kRows * kLineVec8s,
                       kGatheredRows = kRows / kGatheringWarps<kWidth>;
  using Shared = Vector<Real, kFullVector<Real>>;
  using Place = OutputTile<Real, kSlabs, kWidth>;

  const Layer& layer;
  const Work& work;
  ItemRing<kRows> items;
  Ring<Shared> ring;
  const int steps = ceil_div(layer.channels, kStepDepth);
  const uint32_t group_panels = ceil_div(layer.filters, kWidth);

  // How many Vec8s of a line hold channels, or the zeros that fill their last step.
  __device__ int vec8s_in(int line) const {
    return min(steps - line * kLineSteps<Real>, kLineSteps<Real>) * kStepVec8s<Real>;
  }

  __device__ void copy_weights(const Shared* weight) {
    for (Step step = next_step(); step.action != kStop; step = next_step()) {
      finish_item();
      if (step.action == kStore) continue;
      const auto [tap, consumers, first_line, end_line] = step.multiply;
      const Shared* from =
          weight + (int64_t(step.panel) * work.taps + tap) * steps * kStepVec8s<Real> * kWidth;
      for (int line = first_line; line < end_line; ++line, ring.advance()) {
        const int bytes = vec8s_in(line) * kWidth * sizeof(Shared);
        Barrier& barrier = ring.claim();
        barrier.copy<kProducerLanes>(ring.data() + kRowVec8s,
                                     from + line * int64_t(kLineVec8s * kWidth), bytes);
        barrier.arrive_after_copies(bytes);
      }
    }
  }

  __device__ void gather(int warp, const Real* x) {
    if (vec8s_in(0) > kLineVec8s / 2)
      gather_lines<kLineVec8s>(warp, x);
    else
      gather_lines<kLineVec8s / 2>(warp, x);
  }

  // kLanes lanes take a line, and each has the same Vec8 of its rows, which come in fours.
  template <int kLanes>
  __device__ void gather_lines(int warp, const Real* x) {
    const int first_row = warp * kGatheredRows + lane_index() / kLanes * 4;
    const int vec8 = lane_index() % kLanes;
    for (Step step = next_step(); step.action != kStop; finish_item(), step = next_step()) {
      if (step.action == kStore) continue;
      const auto [tap, consumers, first_line, end_line] = step.multiply;
      const Real* group = x + step.panel / group_panels * layer.channels;
      for (int line = first_line; line < end_line; ++line, ring.advance()) {
        const int channel = (line * kLineVec8s + vec8) * kFullVector<Real>;
        Barrier& barrier = ring.claim();
        if (consumers >> first_row / kConsumerRows & 1 && vec8 < vec8s_in(line))
          gather_vec8s<4 * kWarpSize / kLanes>(barrier, group + channel, layer.channels - channel,
                                               first_row, vec8);
        barrier.arrive_after_vec8s();
      }
    }
  }

  // Takes four rows in every kRound. `first` is in row 0, which has `count` channels from there on.
  template <int kRound>
  __device__ void gather_vec8s(Barrier& barrier, const Real* first, int count, int first_row,
                               int vec8) const {
    constexpr int kRounds = kGatheredRows / kRound;
    const uint32_t pitch = layer.groups * layer.channels * sizeof(Real);
    const uint32_t bound = count > 0 ? kNowhere : 0;
    FourRows rows[kRounds];
#pragma unroll
    for (int i = 0; i < kRounds; ++i)
      rows[i] = *(const FourRows*)(items.data()->rows + first_row + i * kRound);
#pragma unroll
    for (int i = 0; i < 4 * kRounds; ++i) {
      const uint32_t row = rows[i / 4].values[i % 4];
      Shared* to = (Shared*)dynamic_shared() + i / 4 * kRound * kLineVec8s +
                   place_in_lines<Real>(ring.offset(), first_row + i % 4, vec8);
      barrier.copy_vec8(to, (const char*)first + uint64_t(row) * pitch, row < bound);
    }
  }

  __device__ Step next_step() const {
    items.await();
    return items.data()->step;
  }

  __device__ void finish_item() {
    items.release(items.slot);
    items.advance();
  }

  __device__ void multiply(int consumer, const Real* bias, Real* y, float* partials) {
    typename Place::Sums sums;
    for (Step step = next_step(); step.action != kStop; step = next_step()) {
      sums.clear();
      sums.wait();  // Keeps the clearing here, or ptxas would serialize the products.
      int used_slot = kNowhere;
      for (; step.action == kMultiply; step = next_step()) {
        finish_item();
        for (int line = step.multiply.first_line; line < step.multiply.end_line; ++line)
          multiply_stage(sums, consumer, step.multiply.consumers >> consumer & 1, line, used_slot);
      }
      const Place output_tile = find_output_tile(step.panel, consumer);
      finish_item();
      sums.wait();
      if (used_slot != kNowhere) ring.release(used_slot);

      const auto [part, is_first, is_last] = step.store;
      float* own_part = partials + part * layer.places * layer.groups * layer.filters;
      if constexpr (kIsSplit<Real>) {
        float* target = partials ? own_part : y;
        if (!is_first) output_tile.add(sums, target);
        if (bias && is_last) output_tile.add_to_channels(sums, bias);
        output_tile.store(sums, target);
      } else if (partials) {
        output_tile.store(sums, own_part);
      } else {
        if (bias) output_tile.add_to_channels(sums, bias);
        output_tile.store(sums, y);
      }
    }
  }

  // A 16-bit slot is released one stage late, so that the tensor cores always have work queued.
  __device__ void multiply_stage(typename Place::Sums& sums, int consumer, bool has_rows, int line,
                                 int& used_slot) {
    ring.await();
    if (has_rows)
      multiply_lines<Real>(sums, ring.offset(), consumer * kConsumerRows, ring.offset() + kRowVec8s,
                           steps - line * kLineSteps<Real>);
    if constexpr (kIsSplit<Real>) {
      ring.release(ring.slot);
    } else {
      if (!has_rows) sums.begin(), sums.commit();
      sums.template wait<1>();
      if (used_slot != kNowhere) ring.release(used_slot);
      used_slot = ring.slot;
    }
    ring.advance();
  }

  __device__ Place find_output_tile(int panel, int consumer) const {
    const int done = panel % group_panels * kWidth;
    Place output_tile{int(panel / group_panels) * layer.filters + done, layer.filters - done, 1,
                      layer.filters % Place::kLength == 0};
#pragma unroll
    for (int i = 0; i < Place::Sums::kRows; ++i) {
      const int64_t row = items.data()->rows[consumer * kConsumerRows + Place::Sums::row(i)];
      output_tile.offsets[i] = row == kNowhere ? kNowhere : row * (layer.groups * layer.filters);
    }
    return output_tile;
  }
};

template <class Real, int kSlabs, int kWidth>
__global__ void __launch_bounds__(kWarpgroups<kWidth>* kWarpgroupSize, 1)
    gather_conv(const Real* x, const uint16_t* weight, const Real* bias, const int* rows,
                const int* masks, const int* turns, int* taken, Real* y, float* partials,
                Layer layer, Work work) {
  using Conv = GatherConv<Real, kSlabs, kWidth>;
  constexpr int kRows = Conv::kRows, kGatherers = kGatheringWarps<kWidth>;
  const int item_vec8s = work.items * sizeof(WorkItem<kRows>) / 16;
  Conv conv{layer,
            work,
            {&block_shared<BarriersOfRing<kMaxItems>>(), 0, 1, work.items},
            // The swizzle is the same in every slot, as they start at multiples of 8 lines.
            {&block_shared<RingBarriers>(), ceil_div(item_vec8s, 64) * 64,
             (kRows + kWidth) * kLineVec8s, work.slots}};
  if (threadIdx.x == 0) {
    constexpr int kReading = kConsumers * kWarpgroupSize,
                  kLoading = kGatherers * kWarpSize + kProducerLanes;
    conv.items.barriers->initialize(kReading + kLoading, Planner<kRows>::kArrivals);
    conv.ring.barriers->initialize(kReading, kLoading);
  }
  __syncthreads();

  const int warpgroup = warpgroup_index(), warp = threadIdx.x / kWarpSize - 4 * kConsumers;
  // Large tiles and the split of float32 take registers, which the other warps can spare.
  constexpr int kProducers = kWarpgroups<kWidth> - kConsumers, kKept = kProducers > 1 ? 64 : 72;
  constexpr bool kLends = kIsSplit<Real> || (kProducers > 1 && kSlabs * kWidth > 128);
  if (warpgroup < kConsumers) {
    if constexpr (kLends) take_registers<kConsumers, kKept, kProducers>();
    return conv.multiply(warpgroup, bias, y, partials);
  }
  if constexpr (kLends) give_up_registers<kKept>();
  if (warp < kGatherers)
    conv.gather(warp, x);
  else if (warp == kGatherers)
    Planner<kRows>{rows, masks, turns, work, conv.items}.run(taken);
  else if (warp == kGatherers + 1 && lane_index() < kProducerLanes)
    conv.copy_weights((const typename Conv::Shared*)weight);
}
