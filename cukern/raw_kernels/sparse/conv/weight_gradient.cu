// The gradient of a convolution's weight as an implicit GEMM: M is the padded channels of all taps
// in turn, N the filters, and K the outputs.
//
// M is cut into lines of 64. A block takes kLines lines for each of its two consumer warpgroups,
// kTileN filters, and one slice of the map tiles. It visits the atoms of 64 outputs that use any of
// its taps, and multiplies only the lines that they use. Gathered rows run along K, so the tensor
// cores read both operands transposed.
//
// Each consumer has its own pipeline of features, and both share one pipeline of the output's
// gradient. Each producer warp always fills the same stages, and fills them alone, so that its wait
// for row numbers overlaps the other warps' copies.
//
// In float32, the consumers split the features themselves, and pack_gradients.cu has packed the
// output's gradient.
#include "common/panels.cuh"
#include "common/pipeline.cuh"
#include "sparse/conv/gradient.cuh"

constexpr int kConsumers = 2, kProducers = 2, kMostStages = 9;
constexpr int kFeatureWarps = 3, kGradientWarps = 4 * kProducers - kConsumers * kFeatureWarps;
constexpr int kBlockVec8s = kAtomM * kLineVec8s;  // One line for each of 64 outputs.

struct Schedule {
  int tiles;  // Along M.
  // Tensor cores truncate as they accumulate, so the accumulators are added to the partial sums and
  // cleared after this many map tiles.
  int segment_map_tiles;
  int feature_stages;
  int gradient_stages;
};

struct Barriers {
  PipelineBarriers<kMostStages> features[kConsumers], gradients;
};

template <class Real, int kTileN, int kLines>
struct WeightGradient {
  using Shared = Vec8<MmaType<Real>>;
  using Stages = Pipeline<Shared, kMostStages>;
  using Accumulators = Tile<MmaType<Real>, 1, kTileN>;
  static constexpr int kLength = kFullVector<Real>;
  // A line of float32 features is two blocks, of 32 channels each.
  static constexpr int kFeatureVec8s = kBlockVec8s * (1 + kIsFloat32<Real>);
  static constexpr int kPackedLine = Panel<true>::scales_size(kTileN) + kLineVec8s * kTileN;
  static constexpr int kGradientVec8s =
      kIsFloat32<Real> ? 2 * kPackedLine : kTileN / 64 * kBlockVec8s;

  const int *rows, *masks, *tile_order;
  const Gradient& shape;
  const Schedule& schedule;
  int tile, first_filter, group, slice, map_tiles;

  __device__ MapLayout layout() const { return {shape.taps}; }
  __device__ int first_position(int which) const { return shape.first_position(which, map_tiles); }

  // The position of a line along M, in Vec8s. The consumers take the tile's lines alternately.
  __device__ uint32_t first_vec8(int line) const {
    return (tile * kConsumers * kLines + line) * uint32_t(kLineVec8s);
  }
  __device__ int tap_of(uint32_t vec8) const { return vec8 / uint32_t(shape.pitch / 8); }

  __device__ bool has_tap(int map_tile, int place, int tap) const {
    return tap < shape.taps &&
           masks[layout().mask(map_tile, tap / kWordTaps, place)] >> tap % kWordTaps & 1;
  }

  // Calls visit(map tile, first row, a bit for each line) for each atom that uses some line. Each
  // lane examines one atom.
  template <class Visit>
  __device__ void for_atoms(int first_position, int end_position, Visit visit) const {
    for (; first_position < end_position; first_position += kWarpSize / kMapTileAtoms) {
      const int position = first_position + lane_index() / kMapTileAtoms;
      const int map_tile = tile_order[min(position, end_position - 1)];
      uint32_t lines = 0;
#pragma unroll 1
      for (int line = 0; line < kConsumers * kLines; ++line) {
        const int last = tap_of(first_vec8(line + 1) - 1);
        for (int tap = tap_of(first_vec8(line)); tap <= last; ++tap)
          lines |= has_tap(map_tile, lane_index() % kMapTileAtoms * kAtomM, tap) << line;
      }
      for (uint32_t left = __ballot_sync(kWholeWarp, lines && position < end_position); left;
           left &= left - 1) {
        const int lane = __ffs(left) - 1;
        visit(__shfl_sync(kWholeWarp, map_tile, lane), lane % kMapTileAtoms * kAtomM,
              __shfl_sync(kWholeWarp, lines, lane));
      }
    }
  }

  __device__ void load_features(int consumer, int warp, Stages pipeline, const Real* x) const {
    const auto load = [&](int map_tile, int place, uint32_t lines) {
#pragma unroll 1
      for (int line = consumer; line < kConsumers * kLines; line += kConsumers) {
        if (!(lines >> line & 1)) continue;
        if (pipeline.stage % kFeatureWarps == warp)
          fill<1 + kIsFloat32<Real>>(pipeline, x, shape.channels, [&](int block) {
            const uint32_t own = (block * kLineVec8s + lane_index() % kLineVec8s) * kLength;
            const uint32_t vec8 = first_vec8(line) + own / 8;
            const int tap = tap_of(vec8), channel = vec8 % uint32_t(shape.pitch / 8) * 8 + own % 8;
            const bool is_used = has_tap(map_tile, place, tap);
            return Source{is_used ? rows + layout().rows(map_tile, tap) + place : nullptr, channel};
          });
        pipeline.advance();
      }
    };
    for_atoms(first_position(slice), first_position(slice + 1), load);
  }

  __device__ void load_gradients(int warp, Stages pipeline, const Real* dy) const {
    const auto load = [&](int map_tile, int place, uint32_t) {
      if (pipeline.stage % kGradientWarps == warp) {
        if constexpr (kIsFloat32<Real>)
          copy_packed(pipeline, (const Shared*)dy, map_tile * kMapTileAtoms + place / kAtomM);
        else
          fill<kTileN / 64>(pipeline, dy, shape.filters, [&](int block) {
            return Source{rows + layout().outputs(map_tile) + place,
                          first_filter + 64 * block + lane_index() % kLineVec8s * 8};
          });
      }
      pipeline.advance();
    };
    for_atoms(first_position(slice), first_position(slice + 1), load);
  }

  __device__ void copy_packed(const Stages& pipeline, const Shared* packed, int64_t atom) const {
    const int64_t panel =
        (atom * shape.groups + group) * ceil_div(shape.filters, kTileN) + first_filter / kTileN;
    Barrier& barrier = pipeline.acquire();
    const int bytes = lane_index() < kProducerLanes ? kGradientVec8s * sizeof(Shared) : 0;
    if (bytes)
      barrier.copy<kProducerLanes>(pipeline.data(), packed + panel * kGradientVec8s, bytes);
    barrier.arrive_after_copies(bytes);
  }

  // A lane's vector of a block: the 64 rows to gather, or null for zeros, and its first column.
  struct Source {
    const int* picked;
    int column;
  };

  // Gathers kCount blocks into a stage, from rows that have `width` values for each group. A lane
  // takes the vector source_of(block) of four rows in every sixteen.
  template <int kCount, class SourceOf>
  __device__ void fill(const Stages& pipeline, const Real* values, int width,
                       SourceOf source_of) const {
    const int first_row = lane_index() / kLineVec8s * 4;
    const auto from = [&](int row, int column) {
      return values + (int64_t(row) * shape.groups + group) * width + column;
    };
    const auto to = [&](int item, int block) {
      const int row = first_row + item / 4 * 16 + item % 4;
      const int vec8 = block * kBlockVec8s + row * kLineVec8s + lane_index() % kLineVec8s;
      return (Vector<Real, kLength>*)dynamic_shared() + swizzle(pipeline.offset() + vec8);
    };

    if (width % kLength == 0) {
      // 16-bit blocks have the same rows, so they share the registers for those.
      constexpr int kAtOnce = kIsFloat32<Real> ? 1 : kCount;
      Barrier& barrier = pipeline.barriers->full[pipeline.stage];
#pragma unroll 1
      for (int first = 0; first < kCount; first += kAtOnce) {
        constexpr FourRows kNone{kNowhere, kNowhere, kNowhere, kNowhere};
        const Source source = source_of(first);
        FourRows fours[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          fours[i] = source.picked ? *(const FourRows*)(source.picked + first_row + 16 * i) : kNone;
        if (first == 0) pipeline.acquire();
        barrier.copy_vec8s<16 * kAtOnce>([&](int item) {
          const int block = item % kAtOnce, own = item / kAtOnce;
          const int row = fours[own / 4].values[own % 4], column = source.column + 64 * block;
          return Vec8Copy{to(own, first + block), from(row, column),
                          row != kNowhere && column < width};
        });
      }
      return barrier.arrive_after_vec8s();
    }

    Barrier& barrier = pipeline.acquire();
#pragma unroll 1
    for (int block = 0; block < kCount; ++block) {
      const auto [picked, column] = source_of(block);
#pragma unroll(kIsFloat32<Real> ? 4 : 1)
      for (int item = 0; item < 16; ++item) {
        const int row = picked ? picked[first_row + item / 4 * 16 + item % 4] : kNowhere;
        *to(item, block) =
            load_vector<kLength, false>(from(row, column), 1, row == kNowhere ? 0 : width - column);
      }
    }
    barrier.arrive_after_stores();
  }

  __device__ void multiply(int consumer, Stages features, Stages gradients, const Real* dy,
                           float* partials) const {
    const int first = first_position(slice), end = first_position(slice + 1);
    Accumulators acc[kLines];
    for (int from = first; from < end; from += schedule.segment_map_tiles) {
#pragma unroll
      for (Accumulators& each : acc) each.clear(), each.wait();
      for_atoms(from, min(from + schedule.segment_map_tiles, end), [&](int, int, uint32_t lines) {
        gradients.wait();
#pragma unroll
        for (int i = 0; i < kLines; ++i)
          if (lines >> (kConsumers * i + consumer) & 1)
            multiply_line(acc[i], features, gradients.offset(), dy);
        if constexpr (kIsFloat32<Real>) fence_async_proxy();  // A bulk copy could overtake reads.
        gradients.release(gradients.stage);
        gradients.advance();
      });
#pragma unroll
      for (int i = 0; i < kLines; ++i)
        store(acc[i], kConsumers * i + consumer, partials, from > first);
    }
  }

  __device__ static void multiply_line(Accumulators& acc, Stages& features, int gradient_base,
                                       const Real* dy) {
    features.wait();
    if constexpr (kIsFloat32<Real>) {
#pragma unroll 1
      for (int half = 0; half < 2; ++half)
        add_split(acc, features.offset() + half * kBlockVec8s / 2,
                  gradient_base + half * kPackedLine, (const uint16_t*)dy);
    } else {
      fence_async_proxy();  // For what copy_vec8() wrote.
      acc.begin();
#pragma unroll
      for (int done = 0; done < kBlockVec8s; done += kAtomK * kLineVec8s)
        acc.add(Lines{features.offset() + done, kBlockVec8s}, {gradient_base + done, kBlockVec8s});
      acc.commit();
      acc.wait();
    }
    features.release(features.stage);
    features.advance();
  }

  // Adds the product of 32 outputs' features and one packed line of their gradients.
  __device__ static void add_split(Accumulators& acc, int features, int gradients,
                                   const uint16_t* packed) {
    const LineScales<kTileN> scales{{gradients}};
    // A thread's channel i of output 8 * eight + k. The swizzle repeats every 8 outputs.
    const auto feature = [&](int i, int eight, int k) {
      const uint32_t channel = Accumulators::row(i);
      const int vec8 = channel / 32 * kBlockVec8s + channel % 32 / 4 + k * kLineVec8s;
      const auto* four = (const Vector<float, 4>*)dynamic_shared() + swizzle(features + vec8);
      return four[eight * 8 * kLineVec8s].values[channel % 4];
    };
    const auto read = [&](int) {
      RowValues<kLineChunks> channels;
#pragma unroll
      for (int item = 0; item < 4 * kLineChunks; ++item) {
        const int i = item % 2, j = item / 2;
        channels.values[i][j] =
            feature(i, j / 2, Accumulators::column(j % 2)) * scales.of_k(j / 2).values[j % 2];
      }
      return channels;
    };
    const auto filters = [&](int k_chunk) {
      return Operand{gradients + Panel<true>::scales_size(kTileN) + 2 * k_chunk * kTileN, kTileN};
    };
    add_in_passes<1, false>(acc, 0, read, filters, scales, scales.small().has_gaps());
    scales.small().add_to(acc, packed, scales.small().marks, 0,
                          [&](int i, int k) { return feature(i, k / 8, k % 8); });
  }

  __device__ void store(Accumulators& acc, int line, float* partials, bool adds) const {
    const int64_t columns = int64_t(opaque(shape.taps)) * shape.pitch;
    const int64_t column = int64_t(first_vec8(line)) * 8 + opaque(Accumulators::row(0));
    const int filter = first_filter + opaque(Accumulators::column(0));
    float* to = partials + shape.first_value(slice, group, filter) + column;
    // A batch's loads come first, or each would wait for the store before it.
    constexpr int kBatch = 4;
#pragma unroll
    for (int first = 0; first < Accumulators::kColumns; first += kBatch, to += 4 * kBatch * columns)
#pragma unroll
      for (int item = 0; item < 4 * kBatch; ++item) {
        const int i = item % 2, j = item / 2 % kBatch;
        if (column + 8 * i >= columns ||
            filter + Accumulators::column(first + j, 0) >= shape.filters)
          continue;
        float& stored = to[Accumulators::column(j, 0) * columns + 8 * i];
        if (item >= 2 * kBatch)
          stored = acc(i, first + j);
        else if (adds)
          acc(i, first + j) += stored;
      }
  }
};

template <class Real, int kTileN, int kLines>
__global__ void __launch_bounds__((kConsumers + kProducers) * kWarpgroupSize, 1)
    weight_gradient(const Real* x, const Real* dy, const int* rows, const int* masks,
                    const int* tile_order, float* partials, int map_tiles, Gradient shape,
                    Schedule schedule) {
  using Block = WeightGradient<Real, kTileN, kLines>;
  // Blocks that run together read the same rows.
  Unravel index{blockIdx.x};
  const int first_filter = index.next(ceil_div(shape.filters, kTileN)) * kTileN;
  const int tile = index.next(schedule.tiles), group = index.next(shape.groups);
  const Block block{rows, masks,        tile_order, shape,           schedule,
                    tile, first_filter, group,      int(index.rest), map_tiles};

  Barriers& barriers = block_shared<Barriers>();
  if (threadIdx.x <= kConsumers)
    threadIdx.x < kConsumers
        ? barriers.features[threadIdx.x].initialize(kWarpgroupSize, kWarpSize)
        : barriers.gradients.initialize(kConsumers * kWarpgroupSize, kWarpSize);
  __syncthreads();
  // Stages start where the swizzle's pattern does.
  const int start = (8 - swizzle(0)) % 8 * kLineVec8s;
  const typename Block::Stages gradients{&barriers.gradients, start, Block::kGradientVec8s,
                                         schedule.gradient_stages};
  const auto features = [&](int consumer) {
    const int first = start + gradients.stages * gradients.stage_size +
                      consumer * schedule.feature_stages * Block::kFeatureVec8s;
    return typename Block::Stages{barriers.features + consumer, first, Block::kFeatureVec8s,
                                  schedule.feature_stages};
  };

  constexpr bool kMovesRegisters = kIsFloat32<Real> || kTileN * kLines > 128;
  constexpr int kKept = kIsFloat32<Real> ? 80 : 72;
  if (const int consumer = warpgroup_index(); consumer < kConsumers) {
    if constexpr (kMovesRegisters) acquire_registers<kConsumers, kKept, kProducers>();
    return block.multiply(consumer, features(consumer), gradients, dy, partials);
  }
  if constexpr (kMovesRegisters) release_registers<kKept>();
  const int warp = threadIdx.x / kWarpSize - 4 * kConsumers, pipeline = warp / kFeatureWarps;
  if (pipeline < kConsumers)
    block.load_features(pipeline, warp % kFeatureWarps, features(pipeline), x);
  else
    block.load_gradients(warp % kFeatureWarps, gradients, dy);
}
