// A ring of slots in shared memory, which one warpgroup fills while the others multiply.
#pragma once
#include "common/barrier.cuh"

constexpr int kMaxSlots = 8;

template <int kSlots>
struct BarriersOfRing {
  Barrier filled[kSlots];
  Barrier emptied[kSlots];

  // One thread calls this, before a __syncthreads().
  __device__ void initialize(int reading_threads, int loaders_arrivals = kLoaders) {
    for (int slot = 0; slot < kSlots; ++slot) {
      filled[slot].initialize(loaders_arrivals);
      emptied[slot].initialize(reading_threads);
    }
  }
};

using RingBarriers = BarriersOfRing<kMaxSlots>;

// One thread's position in a ring. Loaders and readers walk the same slots in the same order.
template <class T, int kSlots = kMaxSlots>
struct Ring {
  BarriersOfRing<kSlots>* barriers;
  int first;  // Offsets and sizes count in Ts, from the start of dynamic shared memory.
  int slot_size;
  int slots;
  int slot = 0;
  int lap = 0;

  __device__ int offset() const { return first + slot * slot_size; }
  __device__ T* data() const { return (T*)dynamic_shared() + offset(); }

  __device__ void advance() {
    if (++slot == slots) slot = 0, lap ^= 1;
  }

  // For loaders: waits for the slot to be free, and gives the barrier to copy through.
  __device__ Barrier& claim() const {
    barriers->emptied[slot].wait(lap ^ 1);
    return barriers->filled[slot];
  }

  // For readers. Each thread releases for itself, which lets racecheck follow the ring.
  __device__ void await() const { barriers->filled[slot].wait(lap); }
  __device__ void release(int used_slot) const { barriers->emptied[used_slot].arrive(); }
};

// Makes the reading warpgroups use the tensor cores in turn, so that one's epilogue runs beside
// another's products. Left alone they fall into step, and the tensor cores idle through both.
template <int kReaders>
struct Turns {
  struct Barriers {
    Barrier of_reader[kReaders];

    __device__ void initialize() {
      for (Barrier& barrier : of_reader) barrier.initialize(kWarpgroupSize / kWarpSize);
    }
  };

  Barriers* barriers;
  int reader;
  int lap = reader == 0;

  __device__ void await() {
    barriers->of_reader[reader].wait(lap);
    lap ^= 1;
  }

  __device__ void pass() const {
    __syncwarp();
    if (lane_index() == 0) barriers->of_reader[(reader + 1) % kReaders].arrive();
  }
};

// This thread's warpgroup, in a form that the compiler knows to be the same across a warp.
__device__ inline int warpgroup_index() {
  return __shfl_sync(kWholeWarp, int(threadIdx.x / kWarpgroupSize), 0);
}

// On Hopper each of kGivers loading warpgroups keeps kKept registers, and hands the rest to the
// kReaders that multiply. The kernel needs __launch_bounds__ of all their threads, and 1 block.
constexpr int kFewestRegisters = 24;

template <int kKept = kFewestRegisters>
__device__ inline void give_up_registers() {
#if CUKERN_LEVEL == 90
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kKept));
#endif
}

template <int kReaders, int kKept = kFewestRegisters, int kGivers = 1>
__device__ inline void take_registers() {
#if CUKERN_LEVEL == 90
  constexpr int kAll = kReaders + kGivers, kAtLaunch = 512 / kAll / 8 * 8;
  constexpr int kRegisters = (kAtLaunch * kAll - kGivers * kKept) / kReaders / 8 * 8;
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
#endif
}
