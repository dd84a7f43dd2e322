// The gradient of a convolution's weight as an implicit matrix product, whose depth is the outputs.
//
// Its columns are the padded channels of all taps in turn, and come in lines of 64. A block takes
// kLines of those for each of two multiplying warpgroups, kWidth filters, and a part of the bands.
// It visits the slabs of outputs that have any of its taps, and multiplies only the lines that they
// have. Gathered rows are the operands' depth, so the tensor cores read them transposed.
//
// Each warpgroup has a ring of the features' lines, and both share one of the result's gradient. A
// producer warp fills whole slots, always the same ones, so its waits for addresses overlap
// others'.
#include "common/k_chunk.cuh"
#include "common/pipeline.cuh"
#include "sparse/conv/gradient.cuh"

constexpr int kConsumers = 2, kProducers = 2, kMostSlots = 9;
constexpr int kWarpsOfRing = 3, kWarpsOfSharedRing = 4 * kProducers - kConsumers * kWarpsOfRing;
constexpr int kBlockVec8s = kSlabRows * kLineVec8s;  // One line for each row of a slab.

struct Schedule {
  int tiles;  // Of the columns.
  // Tensor cores truncate their sums, so those are emptied into the part after this many bands.
  int segment_bands;
  int own_slots;
  int shared_slots;
};

struct Rings {
  BarriersOfRing<kMostSlots> own[kConsumers], shared;
};

template <class Real, int kWidth, int kLines>
struct WeightGradient {
  using Shared = Vec8<Part<Real>>;
  using Slots = Ring<Shared, kMostSlots>;
  using Sums = Tile<Part<Real>, 1, kWidth>;
  // In float32, a block of low parts follows each block of high ones.
  static constexpr int kStride = kBlockVec8s * (1 + kIsSplit<Real>);

  const int *rows, *masks, *turns;
  const Gradient& shape;
  const Schedule& schedule;
  int tile, first_filter, group, part;

  __device__ BandLayout layout() const { return {shape.taps}; }

  // Columns are counted in Vec8s. The warpgroups take the tile's lines alternately.
  __device__ uint32_t first_vec8(int line) const {
    return (tile * kConsumers * kLines + line) * uint32_t(kLineVec8s);
  }
  __device__ int tap_of(uint32_t vec8) const { return vec8 / uint32_t(shape.pitch / 8); }

  __device__ bool has_tap(int band, int place, int tap) const {
    return tap < shape.taps &&
           masks[layout().mask(band, tap / kWordTaps, place)] >> tap % kWordTaps & 1;
  }

  // Calls visit(band, place, a bit for each line) for each slab that has some. A lane looks at one.
  template <class Visit>
  __device__ void for_slabs(int first_turn, int end_turn, Visit visit) const {
    for (; first_turn < end_turn; first_turn += kWarpSize / kBandSlabs) {
      const int turn = first_turn + lane_index() / kBandSlabs;
      const int band = turns[min(turn, end_turn - 1)];
      uint32_t lines = 0;
#pragma unroll 1
      for (int line = 0; line < kConsumers * kLines; ++line) {
        const int last = tap_of(first_vec8(line + 1) - 1);
        for (int tap = tap_of(first_vec8(line)); tap <= last; ++tap)
          lines |= has_tap(band, lane_index() % kBandSlabs * kSlabRows, tap) << line;
      }
      for (uint32_t left = __ballot_sync(kWholeWarp, lines && turn < end_turn); left;
           left &= left - 1) {
        const int lane = __ffs(left) - 1;
        visit(__shfl_sync(kWholeWarp, band, lane), lane % kBandSlabs * kSlabRows,
              __shfl_sync(kWholeWarp, lines, lane));
      }
    }
  }

  __device__ void load_features(int consumer, int warp, Slots ring, const Real* x) const {
    const auto load = [&](int band, int place, uint32_t lines) {
#pragma unroll 1
      for (int line = consumer; line < kConsumers * kLines; line += kConsumers) {
        if (!(lines >> line & 1)) continue;
        if (ring.slot % kWarpsOfRing == warp) {
          const uint32_t vec8 = first_vec8(line) + lane_index() % kLineVec8s;
          const int tap = tap_of(vec8), channel = vec8 % uint32_t(shape.pitch / 8) * 8;
          const int* picked =
              has_tap(band, place, tap) ? rows + layout().rows(band, tap) + place : nullptr;
          fill<1>(ring, picked, x, shape.channels, channel);
        }
        ring.advance();
      }
    };
    for_slabs(shape.first_turn(part), shape.first_turn(part + 1), load);
  }

  __device__ void load_gradients(int warp, Slots ring, const Real* dy) const {
    const auto load = [&](int band, int place, uint32_t) {
      if (ring.slot % kWarpsOfSharedRing == warp)
        fill<kWidth / 64>(ring, rows + layout().outputs(band) + place, dy, shape.filters,
                          first_filter + lane_index() % kLineVec8s * 8);
      ring.advance();
    };
    for_slabs(shape.first_turn(part), shape.first_turn(part + 1), load);
  }

  // A lane takes one Vec8 of each line, from its `column` of the group's `width`, for four rows in
  // every sixteen. Without `picked` it writes zeros.
  template <int kCount>
  __device__ void fill(const Slots& ring, const int* picked, const Real* values, int width,
                       int column) const {
    const int first_row = lane_index() / kLineVec8s * 4;
    const auto four = [&](int i) {
      constexpr FourRows kNone{kNowhere, kNowhere, kNowhere, kNowhere};
      return picked ? *(const FourRows*)(picked + first_row + 16 * i) : kNone;
    };
    const auto from = [&](int row, int line) {
      return values + (int64_t(row) * shape.groups + group) * width + column + 64 * line;
    };
    const auto to = [&](int i, int k, int line) {
      const int vec8 = (first_row + 16 * i + k) * kLineVec8s + lane_index() % kLineVec8s;
      return (Shared*)dynamic_shared() + swizzle(ring.offset() + line * kStride + vec8);
    };

    if (!kIsSplit<Real> && width % 8 == 0) {
      const FourRows all[4] = {four(0), four(1), four(2), four(3)};
      Barrier& barrier = ring.claim();
#pragma unroll
      for (int item = 0; item < 16 * kCount; ++item) {
        const int line = item % kCount, i = item / kCount / 4, k = item / kCount % 4;
        const int row = all[i].values[k];
        barrier.copy_vec8(to(i, k, line), from(row, line),
                          row != kNowhere && column + 64 * line < width);
      }
      return barrier.arrive_after_vec8s();
    }

    Barrier& barrier = ring.claim();
    const auto store = [&](auto whole) {
      constexpr int kBatch = whole.kValue ? 4 : 1;  // As many as registers allow.
#pragma unroll 1
      for (int item = 0; item < 16 * kCount; item += kBatch) {
        const int line = item / 16, i = item / 4 % 4;
        Unit<Real> units[kBatch];
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          const int row = picked ? picked[first_row + 16 * i + item % 4 + k] : kNowhere;
          const int count = row == kNowhere ? 0 : min(width - column - 64 * line, 8);
          units[k] = Unit<Real>::template read<whole.kValue>(from(row, line), 1, count);
        }
#pragma unroll
        for (int k = 0; k < kBatch; ++k) {
          Shared* first = to(i, item % 4 + k, line);
          if constexpr (kIsSplit<Real>)
            units[k].store(first, first + kBlockVec8s);
          else
            *first = units[k].halves[0];
        }
      }
    };
    if constexpr (kIsSplit<Real>)
      width % 4 ? store(Constant<false>{}) : store(Constant<true>{});
    else
      store(Constant<false>{});
    barrier.arrive_after_stores();
  }

  __device__ void multiply(int consumer, Slots own, Slots shared, float* parts) const {
    const int first = shape.first_turn(part), end = shape.first_turn(part + 1);
    Sums sums[kLines];
    for (int from = first; from < end; from += schedule.segment_bands) {
#pragma unroll
      for (Sums& each : sums) each.clear(), each.wait();
      for_slabs(from, min(from + schedule.segment_bands, end), [&](int, int, uint32_t lines) {
        shared.await();
#pragma unroll
        for (int i = 0; i < kLines; ++i)
          if (lines >> (kConsumers * i + consumer) & 1)
            multiply_line(sums[i], own, shared.offset());
        shared.release(shared.slot);
        shared.advance();
      });
#pragma unroll
      for (int i = 0; i < kLines; ++i)
        store(sums[i], kConsumers * i + consumer, parts, from > first);
    }
  }

  __device__ static void multiply_line(Sums& sums, Slots& own, int gradients) {
    own.await();
    fence_shared_writes();  // For what copy_vec8() wrote.
    sums.begin();
#pragma unroll
    for (int done = 0; done < kBlockVec8s; done += kStepDepth * kLineVec8s) {
      const auto part = [&](int slot, bool is_low) {
        return Lines{slot + done + is_low * kBlockVec8s, kStride};
      };
      if constexpr (kIsSplit<Real>) {
        sums.add(part(own.offset(), true), part(gradients, false));
        sums.add(part(own.offset(), false), part(gradients, true));
      }
      sums.add(part(own.offset(), false), part(gradients, false));
    }
    sums.commit();
    sums.wait();
    own.release(own.slot);
    own.advance();
  }

  __device__ void store(Sums& sums, int line, float* parts, bool adds) const {
    const int64_t columns = int64_t(opaque(shape.taps)) * shape.pitch;
    const int64_t column = int64_t(first_vec8(line)) * 8 + opaque(Sums::row(0));
    const int filter = first_filter + opaque(Sums::column(0));
    float* to = parts + shape.first_value(part, group, filter) + column;
    // A batch's loads come first, or each would wait for the store before it.
    constexpr int kBatch = 4;
#pragma unroll
    for (int first = 0; first < Sums::kColumns; first += kBatch, to += 4 * kBatch * columns)
#pragma unroll
      for (int item = 0; item < 4 * kBatch; ++item) {
        const int i = item % 2, j = item / 2 % kBatch;
        if (column + 8 * i >= columns || filter + Sums::column(first + j, 0) >= shape.filters)
          continue;
        float& stored = to[Sums::column(j, 0) * columns + 8 * i];
        if (item >= 2 * kBatch)
          stored = sums(i, first + j);
        else if (adds)
          sums(i, first + j) += stored;
      }
  }
};

template <class Real, int kWidth, int kLines>
__global__ void __launch_bounds__((kConsumers + kProducers) * kWarpgroupSize, 1)
    weight_gradient(const Real* x, const Real* dy, const int* rows, const int* masks,
                    const int* turns, float* parts, Gradient shape, Schedule schedule) {
  using Block = WeightGradient<Real, kWidth, kLines>;
  // Blocks that run together read the same rows.
  Digits digits{blockIdx.x};
  const int first_filter = digits.next(ceil_div(shape.filters, kWidth)) * kWidth;
  const int tile = digits.next(schedule.tiles), group = digits.next(shape.groups);
  const Block block{rows, masks,        turns, shape,           schedule,
                    tile, first_filter, group, int(digits.rest)};

  Rings& rings = block_shared<Rings>();
  if (threadIdx.x <= kConsumers)
    threadIdx.x < kConsumers ? rings.own[threadIdx.x].initialize(kWarpgroupSize, kWarpSize)
                             : rings.shared.initialize(kConsumers * kWarpgroupSize, kWarpSize);
  __syncthreads();
  // Slots start where the swizzle's pattern does.
  const int start = (8 - swizzle(0)) % 8 * kLineVec8s;
  const typename Block::Slots shared{&rings.shared, start, kWidth / 64 * Block::kStride,
                                     schedule.shared_slots};
  const auto own = [&](int consumer) {
    const int first =
        start + shared.slots * shared.slot_size + consumer * schedule.own_slots * Block::kStride;
    return typename Block::Slots{rings.own + consumer, first, Block::kStride, schedule.own_slots};
  };

  constexpr bool kLends = kWidth * kLines > 128;
  constexpr int kKept = kIsSplit<Real> ? 80 : 72;
  if (const int consumer = warpgroup_index(); consumer < kConsumers) {
    if constexpr (kLends) take_registers<kConsumers, kKept, kProducers>();
    return block.multiply(consumer, own(consumer), shared, parts);
  }
  if constexpr (kLends) give_up_registers<kKept>();
  const int warp = threadIdx.x / kWarpSize - 4 * kConsumers, ring = warp / kWarpsOfRing;
  if (ring < kConsumers)
    block.load_features(ring, warp % kWarpsOfRing, own(ring), x);
  else
    block.load_gradients(warp % kWarpsOfRing, shared, dy);
}
