// softmax(scale * Q K^T) V on the tensor cores, with a running softmax, so that no score is stored.
//
// A block takes kTokens queries and a panel of kWidth value columns at a time, and walks over the
// keys kTokens at a time. Wider values are several panels, each of which computes the scores again.
// The last warpgroup copies what pack_heads.cu made into two rings. Each of the others has 64 of
// the queries, which stay in their ring for the whole walk if they fit it.
#include "common/output_tile.cuh"
#include "common/pipeline.cuh"
#include "functional/attention/heads.cuh"
#include "functional/attention/softmax.cuh"

struct Slots {
  int for_queries;
  int for_keys;  // And for the values, which follow each tile of keys.
};

// Tensor cores truncate their sums. With kSumsApart, each tile of keys starts from zero and is
// added to the total with rounding, as float32 and very many keys need.
template <class Real, int kWidth, bool kSumsApart>
class Attention {
 public:
  __device__ Attention(const Heads& heads, const Slots& slots)
      : heads_(heads),
        units_(max(ceil_div(heads.depth, kUnitDepth<Real>), 1)),
        query_tiles_(ceil_div(heads.queries, kTokens)),
        key_tiles_(ceil_div(heads.keys, kTokens)),
        panels_(ceil_div(heads.value_depth, kWidth)),
        queries_stay_(units_ <= kChunkUnits * slots.for_queries) {
    auto& barriers = block_shared<Barriers>();
    query_ring_ = {&barriers.queries, 0, kSlotVec8s, slots.for_queries};
    key_ring_ = {&barriers.keys, kSlotVec8s * slots.for_queries, kSlotVec8s, slots.for_keys};
    if (threadIdx.x == 0) {
      barriers.queries.initialize(kConsumers * kWarpgroupSize);
      barriers.keys.initialize(kConsumers * kWarpgroupSize);
    }
    __syncthreads();
  }

  __device__ void run(const uint16_t* packed, Real* output) {
    const int warpgroup = warpgroup_index();
    if (warpgroup == kConsumers) {
      give_up_registers<kSpared>();
      if (threadIdx.x % kWarpgroupSize < kProducerThreads) load((const Shared*)packed);
    } else {
      take_registers<kConsumers, kSpared>();
      for (uint32_t tile = blockIdx.x; tile < tiles(); tile += gridDim.x)
        attend(tile, warpgroup, output);
    }
  }

 private:
  using Shared = Vec8<Part<Real>>;
  using Scores = Tile<Part<Real>, 1, kTokens>;
  using Place = OutputTile<Real, 1, kWidth>;
  using Sums = typename Place::Sums;

  static constexpr int kSpared = 40;
  // A slot holds kChunkUnits units of a tile of queries or keys, or kSlotKeys keys of the values.
  static constexpr int kChunkUnits = kWidth == 64 ? 2 : 4, kSlotVec8s = kChunkUnits * 2 * kTokens;
  static constexpr int kSlotKeys = kSlotVec8s / (2 * kWidth) * kUnitDepth<Real>;
  static constexpr int kValueSlots = kTokens / kSlotKeys;

  struct Barriers {
    RingBarriers queries, keys;
  };

  // Blocks that run together share their keys and values, since the queries vary fastest.
  struct Task {
    uint32_t query_tile, panel;
    int64_t head;
  };

  __device__ uint32_t tiles() const { return heads_.count * panels_ * query_tiles_; }

  __device__ Task task(uint32_t tile) const {
    return {tile % query_tiles_, tile / query_tiles_ % panels_, tile / query_tiles_ / panels_};
  }

  __device__ void load(const Shared* queries) {
    const int64_t tile_vec8s = int64_t(units_) * 2 * kTokens;
    const Shared* keys = queries + heads_.count * query_tiles_ * tile_vec8s;
    const Shared* values = keys + heads_.count * key_tiles_ * tile_vec8s;
    for (uint32_t tile = blockIdx.x; tile < tiles(); tile += gridDim.x) {
      const auto [query_tile, panel, head] = task(tile);
      const Shared* query = queries + (head * query_tiles_ + query_tile) * tile_vec8s;
      const Shared* key = keys + head * key_tiles_ * tile_vec8s;
      const Shared* value =
          values + (head * panels_ + panel) * key_tiles_ * kValueSlots * kSlotVec8s;
      for (int key_tile = 0; key_tile < key_tiles_; ++key_tile) {
        for (int unit = 0; unit < units_; unit += kChunkUnits) {
          const int vec8s = min(kChunkUnits, units_ - unit) * 2 * kTokens;
          if (key_tile == 0 || !queries_stay_) fill(query_ring_, query + unit * 2 * kTokens, vec8s);
          fill(key_ring_, key, vec8s);
          key += vec8s;
        }
#pragma unroll 1
        for (int slot = 0; slot < kValueSlots; ++slot, value += kSlotVec8s)
          fill(key_ring_, value, kSlotVec8s);
      }
    }
  }

  __device__ static void fill(Ring<Shared>& ring, const Shared* from, int vec8s) {
    Barrier& barrier = ring.claim();
    barrier.copy(ring.data(), from, vec8s * sizeof(Shared));
    barrier.arrive_after_copies(vec8s * sizeof(Shared));
    ring.advance();
  }

  __device__ void attend(uint32_t tile, int consumer, Real* output) {
    const auto first_chunk = query_ring_;
    RunningSoftmax softmax(heads_.scale);
    Sums total;
    total.clear();
    for (int key_tile = 0; key_tile < key_tiles_; ++key_tile) {
      if (queries_stay_) query_ring_ = first_chunk;
      Scores scores;
      scores.clear();
      score(scores, consumer, key_tile);
      softmax.weigh(scores, heads_.keys - key_tile * kTokens);
      if constexpr (kSumsApart) {
        Sums sums;
        sums.clear();
        add_values(sums, scores);
#pragma unroll
        for (int item = 0; item < 2 * Sums::kColumns; ++item) {
          const int i = item % 2, j = item / 2;
          total(i, j) = total(i, j) * softmax.shrink[i] + sums(i, j);
        }
      } else {
        softmax.match(total);
        add_values(total, scores);
      }
    }
    softmax.divide(total);
    find_output_tile(task(tile), consumer).store(total, output);
  }

  // Slots are released one chunk late, so that the tensor cores always have work queued.
  __device__ void score(Scores& scores, int consumer, int key_tile) {
    int query_slot = 0, key_slot = 0;
    const auto release = [&] {
      key_ring_.release(key_slot);
      if (!queries_stay_ || key_tile + 1 == key_tiles_) query_ring_.release(query_slot);
    };
    const auto rows = [](int first) {
      return [=](int unit) { return Operand{first + unit * 2 * kTokens, kTokens}; };
    };
    int unit = 0;
    do {
      if (!queries_stay_ || key_tile == 0) query_ring_.await();
      key_ring_.await();
      multiply_some_units<Real, kChunkUnits>(scores, units_ - unit,
                                             rows(query_ring_.offset() + consumer * kSlabRows),
                                             rows(key_ring_.offset()), true);
      if (unit > 0) {
        scores.template wait<1>();
        release();
      }
      query_slot = query_ring_.slot, key_slot = key_ring_.slot;
      query_ring_.advance(), key_ring_.advance();
    } while ((unit += kChunkUnits) < units_);
    scores.wait();
    release();
  }

  // Multiplies the weights, from their registers, by a tile of values.
  __device__ void add_values(Sums& sums, Scores& weights) {
    constexpr int kSteps = kTokens / kStepDepth, kSlotSteps = kSlotKeys / kStepDepth;
    Fragment high[kSteps], low[kSteps];
#pragma unroll
    for (int pair = 0; pair < 4 * kSteps; ++pair) {
      const float first = weights(pair % 2, pair / 2 * 2),
                  second = weights(pair % 2, pair / 2 * 2 + 1);
      if constexpr (kIsSplit<Real>) {
        const SplitPair parts = split_pair(first, second);
        high[pair / 4].pairs[pair % 4] = parts.high, low[pair / 4].pairs[pair % 4] = parts.low;
      } else {
        high[pair / 4].pairs[pair % 4] = round_pair(Real{}, first, second);
      }
    }
    int used_slot = 0;
#pragma unroll
    for (int slot = 0; slot < kValueSlots; ++slot) {
      key_ring_.await();
      sums.begin();
#pragma unroll
      for (int step = slot * kSlotSteps; step < (slot + 1) * kSlotSteps; ++step) {
        constexpr int kGap = kIsSplit<Real> ? 2 * kWidth : kWidth;
        const Operand values{key_ring_.offset() + step % kSlotSteps * 2 * kGap, kGap};
        sums.multiply(high[step], values, true);
        if constexpr (kIsSplit<Real>) {
          sums.multiply(low[step], values, true);
          sums.multiply(high[step], Operand{values.first + kWidth, kGap}, true);
        }
      }
      sums.commit();
      if (slot > 0) {
        sums.template wait<1>();
        key_ring_.release(used_slot);
      }
      used_slot = key_ring_.slot;
      key_ring_.advance();
    }
    sums.wait();
    key_ring_.release(used_slot);
  }

  __device__ Place find_output_tile(const Task& task, int consumer) const {
    const int first = task.panel * kWidth, depth = heads_.value_depth;
    Place output_tile{first, depth - first, 1, depth % Place::kLength == 0};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int query = task.query_tile * kTokens + consumer * kSlabRows + Sums::row(i);
      const int64_t row = (heads_.first + task.head) * heads_.queries + query;
      output_tile.offsets[i] = query < heads_.queries ? row * depth : kNowhere;
    }
    return output_tile;
  }

  const Heads& heads_;
  const int units_;
  const uint32_t query_tiles_;
  const int key_tiles_;
  const uint32_t panels_;
  const bool queries_stay_;
  Ring<Shared> query_ring_, key_ring_;
};

template <class Real, int kWidth, bool kSumsApart>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    attention(const uint16_t* packed, Real* output, Heads heads, Slots slots) {
  Attention<Real, kWidth, kSumsApart>(heads, slots).run(packed, output);
}
