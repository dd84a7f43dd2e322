// A producer-consumer pipeline: a circular buffer of stages in shared memory, which a producer
// fills while the consumer warpgroups multiply. Each stage has a full barrier and an empty barrier.
#pragma once
#include "common/barrier.cuh"

constexpr int kMaxStages = 8;

template <int kStages = kMaxStages>
struct PipelineBarriers {
  Barrier full[kStages];
  Barrier empty[kStages];

  // One thread calls this, before a __syncthreads().
  __device__ void initialize(int consumer_threads, int producer_arrivals = kProducerThreads) {
    for (int stage = 0; stage < kStages; ++stage) {
      full[stage].initialize(producer_arrivals);
      empty[stage].initialize(consumer_threads);
    }
  }
};

// One thread's position in a pipeline. Producers and consumers visit the same stages in the same
// order.
template <class T, int kStages = kMaxStages>
struct Pipeline {
  PipelineBarriers<kStages>* barriers;
  int first;  // Offsets and sizes count in Ts, from the start of dynamic shared memory.
  int stage_size;
  int stages;
  int stage = 0;
  int phase = 0;

  __device__ int offset() const { return first + stage * stage_size; }
  __device__ T* data() const { return (T*)dynamic_shared() + offset(); }

  __device__ void advance() {
    if (++stage == stages) stage = 0, phase ^= 1;
  }

  // For producers: waits until the stage is empty, and returns its full barrier for the copies.
  __device__ Barrier& acquire() const {
    barriers->empty[stage].wait(phase ^ 1);
    return barriers->full[stage];
  }

  // For consumers. Each thread releases for itself, which lets racecheck follow the pipeline.
  __device__ void wait() const { barriers->full[stage].wait(phase); }
  __device__ void release(int used_stage) const { barriers->empty[used_stage].arrive(); }

  // The same for a stage that a bulk copy fills. That could overtake this thread's last reads.
  __device__ void release_for_bulk_copy(int used_stage) const {
    fence_async_proxy();
    release(used_stage);
  }

  // The same if only tile products have read it. wgmma's reads ended when it was waited for.
  __device__ void release_operands(int used_stage) const {
    CUKERN_LEVEL == 90 ? release(used_stage) : release_for_bulk_copy(used_stage);
  }
};

// Ping-pong: makes the consumer warpgroups use the tensor cores in turn, so that one's epilogue
// overlaps another's products. Otherwise they drift into lockstep, and the tensor cores idle during
// the epilogues.
template <int kConsumers>
struct PingPong {
  struct Barriers {
    Barrier of_consumer[kConsumers];

    __device__ void initialize() {
      for (Barrier& barrier : of_consumer) barrier.initialize(kWarpgroupSize / kWarpSize);
    }
  };

  Barriers* barriers;
  int consumer;
  int phase = consumer == 0;

  __device__ void wait() {
    barriers->of_consumer[consumer].wait(phase);
    phase ^= 1;
  }

  __device__ void pass() const {
    __syncwarp();
    if (lane_index() == 0) barriers->of_consumer[(consumer + 1) % kConsumers].arrive();
  }
};

// Hopper's setmaxnreg: each thread of kProducers producer warpgroups keeps kKept registers, and the
// rest go to the kConsumers consumer warpgroups. The kernel needs __launch_bounds__ of all their
// threads, and 1 block.
constexpr int kFewestRegisters = 24;

template <int kKept = kFewestRegisters>
__device__ inline void release_registers() {
#if CUKERN_LEVEL == 90
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kKept));
#endif
}

template <int kConsumers, int kKept = kFewestRegisters, int kProducers = 1>
__device__ inline void acquire_registers() {
#if CUKERN_LEVEL == 90
  constexpr int kAll = kConsumers + kProducers, kAtLaunch = 512 / kAll / 8 * 8;
  constexpr int kRegisters = (kAtLaunch * kAll - kProducers * kKept) / kConsumers / 8 * 8;
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
#endif
}
