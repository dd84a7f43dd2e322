// Attention for 16-bit heads of at most kWidth values, in whole Vec8s, with nothing packed first.
//
// A block takes kTokens queries at a time. The last warpgroup copies tiles of keys and of values
// into a ring, as swizzled lines. Each of the others keeps 64 queries in its registers. With heads
// this narrow the softmax takes about as long as the products, so it runs beside them: a tile's
// scores are queued together with the values of the tile before, and the warpgroups take turns.
#include "common/pipeline.cuh"
#include "common/vectors.cuh"
#include "functional/attention/heads.cuh"
#include "functional/attention/softmax.cuh"

template <class Real, int kWidth>
class NarrowAttention {
 public:
  __device__ NarrowAttention(const Heads& heads, int slots)
      : heads_(heads),
        query_tiles_(ceil_div(heads.queries, kTokens)),
        ring_{&block_shared<Barriers>().ring, 0, kWidth / 8 * kTokens, slots},
        turns_{&block_shared<Barriers>().turns, warpgroup_index()} {
    if (threadIdx.x == 0) {
      ring_.barriers->initialize(kConsumers * kWarpgroupSize, kWarpgroupSize);
      turns_.barriers->initialize();
    }
    __syncthreads();
  }

  __device__ void run(const Real* query, const Real* key, const Real* value, Real* output) {
    if (turns_.consumer == kConsumers) {
      give_up_registers<kSpared>();
      for (uint32_t tile = blockIdx.x; tile < tiles(); tile += gridDim.x)
        load(tile / query_tiles_, key, value);
    } else {
      take_registers<kConsumers, kSpared>();
      read_queries(blockIdx.x, query);
      for (uint32_t tile = blockIdx.x; tile < tiles(); tile += gridDim.x)
        attend(tile, query, output);
    }
  }

 private:
  using Scores = Tile<Real, 1, kTokens>;
  using Sums = Tile<Real, 1, kWidth>;

  static constexpr int kSpared = 40;
  static constexpr int kDepthSteps = kWidth / kStepDepth, kKeySteps = kTokens / kStepDepth;
  // A slot has a line for each token, for each 64 columns in turn.
  static constexpr int kColumnVec8s = kTokens * kLineVec8s;

  struct Barriers {
    RingBarriers ring;
    PingPong<kConsumers>::Barriers turns;
  };

  __device__ uint32_t tiles() const { return heads_.count * query_tiles_; }

  __device__ void load(int64_t head, const Real* key, const Real* value) {
    for (int first = 0; first - kTokens < heads_.keys; first += kTokens) {
      if (first < heads_.keys) fill(key, heads_.depth, head, first);
      if (first > 0) fill(value, heads_.value_depth, head, first - kTokens);
    }
  }

  // Tokens and columns that do not exist become zeros.
  __device__ void fill(const Real* tokens, int depth, int64_t head, int first) {
    constexpr int kAtOnce = kWarpgroupSize / kLineVec8s;
    const int own = threadIdx.x % kWarpgroupSize, column = own % kLineVec8s * 8;
    const int token = first + own / kLineVec8s;
    const Real* from = tokens + (head * heads_.keys + token) * depth + column;
    auto* to = (Vec8<Real>*)dynamic_shared() + swizzle(ring_.offset() + own);
    Barrier& barrier = ring_.claim();
#pragma unroll
    for (int done = 0; done < kTokens; done += kAtOnce, from += kAtOnce * depth)
#pragma unroll
      for (int skip = 0; skip < kWidth; skip += 64)
        barrier.copy_vec8(to + done * kLineVec8s + skip / 64 * kColumnVec8s, from + skip,
                          token + done < heads_.keys && column + skip < depth);
    barrier.arrive_after_vec8s();
    ring_.advance();
  }

  // Calls visit(i, j, pair, count) for each pair of the thread's columns j of its rows i, in a
  // tensor that has `depth` values a query. A pair that does not exist has no count.
  template <class Value, class Visit>
  __device__ void for_pairs(uint32_t tile, Value* tensor, int depth, Visit visit) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int query = tile % query_tiles_ * kTokens + turns_.consumer * kSlabRows + Sums::row(i);
      const int count = tile < tiles() && query < heads_.queries ? depth : 0;
      Value* row = tensor + (int64_t(tile / query_tiles_) * heads_.queries + query) * depth;
#pragma unroll
      for (int j = 0; j < Sums::kColumns; j += 2) visit(i, j, row + Sums::column(j), count - 4 * j);
    }
  }

  __device__ void read_queries(uint32_t tile, const Real* query) {
    for_pairs(tile, query, heads_.depth, [&](int i, int j, const Real* pair, int count) {
      queries_[j / 4].pairs[j % 4 + i] = count > 0 ? *(const uint32_t*)pair : 0;
    });
  }

  __device__ void attend(uint32_t tile, const Real* query, Real* output) {
    RunningSoftmax softmax(heads_.scale);
    Scores scores;
    Sums total;
    scores.clear(), total.clear();
    int key_slot = queue_scores(scores);
    scores.wait();
    ring_.release(key_slot);
    softmax.weigh(scores, heads_.keys);
    round_weights(scores);
    for (int left = heads_.keys - kTokens; left > 0; left -= kTokens) {
      turns_.await();
      key_slot = queue_scores(scores);
      const int value_slot = queue_values(total);
      turns_.pass();
      scores.wait_before_other();
      ring_.release(key_slot);
      softmax.weigh(scores, left);
      total.wait();
      ring_.release(value_slot);
      softmax.match(total);
      round_weights(scores);
    }
    const int value_slot = queue_values(total);
    total.wait();
    ring_.release(value_slot);
    read_queries(tile + gridDim.x, query);
    softmax.divide(total);
    for_pairs(tile, output, heads_.value_depth, [&](int i, int j, Real* pair, int count) {
      if (count > 0) *(uint32_t*)pair = round_pair(Real{}, total(i, j), total(i, j + 1));
    });
  }

  __device__ void round_weights(Scores& scores) {
#pragma unroll
    for (int pair = 0; pair < 4 * kKeySteps; ++pair)
      weights_[pair / 4].pairs[pair % 4] =
          round_pair(Real{}, scores(pair % 2, pair / 2 * 2), scores(pair % 2, pair / 2 * 2 + 1));
  }

  __device__ int queue_scores(Scores& scores) {
    return queue<kDepthSteps>(scores, [&](int step, int first) {
      const int vec8 = first + step / 4 * kColumnVec8s + step % 4 * 2;
      const Operand keys{vec8, 1, 8 * kLineVec8s, kSlabRows * kLineVec8s, true};
      scores.multiply(queries_[step], keys, step > 0);
    });
  }

  __device__ int queue_values(Sums& total) {
    return queue<kKeySteps>(total, [&](int step, int first) {
      total.add(weights_[step], {first + step * kStepDepth * kLineVec8s, kColumnVec8s});
    });
  }

  // Starts the steps of a product with the next slot, and returns that.
  template <int kSteps, class Products, class Step>
  __device__ int queue(Products& products, Step multiply) {
    const int slot = ring_.slot;
    ring_.await();
    fence_shared_writes();
    products.begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) multiply(step, ring_.offset());
    products.commit();
    ring_.advance();
    return slot;
  }

  const Heads& heads_;
  const uint32_t query_tiles_;
  Ring<Vec8<Real>> ring_;
  PingPong<kConsumers> turns_;
  Fragment queries_[kDepthSteps], weights_[kKeySteps];
};

template <class Real, int kWidth>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    narrow_attention(const Real* query, const Real* key, const Real* value, Real* output,
                     Heads heads, int slots) {
  NarrowAttention<Real, kWidth>(heads, slots).run(query, key, value, output);
}
