// A producer-consumer pipeline: a ring buffer in shared memory, whose slots a producer fills while
// the consumer warpgroups multiply. Each slot has a full barrier and an empty barrier.
#pragma once
#include "common/barrier.cuh"

constexpr int kMaxSlots = 8;

template <int kSlots>
struct BarriersOfRing {
  Barrier full[kSlots];
  Barrier empty[kSlots];

  // One thread calls this, before a __syncthreads().
  __device__ void initialize(int consumer_threads, int producer_arrivals = kProducerThreads) {
    for (int slot = 0; slot < kSlots; ++slot) {
      full[slot].initialize(producer_arrivals);
      empty[slot].initialize(consumer_threads);
    }
  }
};

using RingBarriers = BarriersOfRing<kMaxSlots>;

// One thread's position in a ring. Producers and consumers walk the same slots in the same order.
template <class T, int kSlots = kMaxSlots>
struct Ring {
  BarriersOfRing<kSlots>* barriers;
  int first;  // Offsets and sizes count in Ts, from the start of dynamic shared memory.
  int slot_size;
  int slots;
  int slot = 0;
  int phase = 0;

  __device__ int offset() const { return first + slot * slot_size; }
  __device__ T* data() const { return (T*)dynamic_shared() + offset(); }

  __device__ void advance() {
    if (++slot == slots) slot = 0, phase ^= 1;
  }

  // For producers: waits for the slot to be free, and gives the barrier to copy through.
  __device__ Barrier& claim() const {
    barriers->empty[slot].wait(phase ^ 1);
    return barriers->full[slot];
  }

  // For consumers. Each thread releases for itself, which lets racecheck follow the ring.
  __device__ void await() const { barriers->full[slot].wait(phase); }
  __device__ void release(int used_slot) const { barriers->empty[used_slot].arrive(); }
};

// Ping-pong: makes the consumer warpgroups use the tensor cores in turn, so that one's epilogue
// runs beside another's products. Left alone they fall into step, and the tensor cores idle through
// both.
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

  __device__ void await() {
    barriers->of_consumer[consumer].wait(phase);
    phase ^= 1;
  }

  __device__ void pass() const {
    __syncwarp();
    if (lane_index() == 0) barriers->of_consumer[(consumer + 1) % kConsumers].arrive();
  }
};

// This thread's warpgroup, in a form that the compiler knows to be the same across a warp.
__device__ inline int warpgroup_index() {
  return __shfl_sync(kWholeWarp, int(threadIdx.x / kWarpgroupSize), 0);
}

// On Hopper each of kProducers producer warpgroups keeps kKept registers, and hands the rest to the
// kConsumers that multiply. The kernel needs __launch_bounds__ of all their threads, and 1 block.
constexpr int kFewestRegisters = 24;

template <int kKept = kFewestRegisters>
__device__ inline void give_up_registers() {
#if CUKERN_LEVEL == 90
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kKept));
#endif
}

template <int kConsumers, int kKept = kFewestRegisters, int kProducers = 1>
__device__ inline void take_registers() {
#if CUKERN_LEVEL == 90
  constexpr int kAll = kConsumers + kProducers, kAtLaunch = 512 / kAll / 8 * 8;
  constexpr int kRegisters = (kAtLaunch * kAll - kProducers * kKept) / kConsumers / 8 * 8;
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
#endif
}
