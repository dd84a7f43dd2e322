// An mbarrier in shared memory, and the asynchronous copies that signal it. Hopper has bulk copies,
// Ampere has cp.async, and Turing and the cpu device emulate the barrier with a counter.
#pragma once
#include "common/base.cuh"

// How many threads of a producer warp, or of a producer warpgroup, take part in a copy.
constexpr int kProducerLanes = CUKERN_LEVEL == 90 || CUKERN_LEVEL == 0 ? 1 : kWarpSize;
constexpr int kProducerThreads = kProducerLanes == 1 ? 1 : kWarpgroupSize;

// Hopper's tensor cores and bulk copies see ordinary writes to shared memory only after this.
__device__ inline void fence_shared_writes() {
#if CUKERN_LEVEL == 90
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// A phase ends when `arrivals` threads have arrived; wait(parity) returns once the latest phase of
// that parity has ended. A new barrier counts as having just ended a phase of parity 1.
//
// To fill shared memory, each producer calls copy() as often as it needs, then
// arrive_after_copies() with the total. Addresses and sizes are multiples of 16 bytes. For
// scattered data, each thread calls copy_vec8() and then arrive_after_vec8s(), or stores and then
// arrive_after_stores().
class alignas(8) Barrier {
 public:
#if CUKERN_LEVEL >= 80
  __device__ void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
    fence_shared_writes();
  }

  __device__ void arrive() {
    asm volatile(
        "{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(this))
        : "memory");
  }

  __device__ void wait(int parity) {
    asm volatile(
        "{ .reg .pred ended; again:"
#if CUKERN_LEVEL == 90
        "mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;"
#else
        "mbarrier.test_wait.parity.shared.b64 ended, [%0], %1;"
#endif
        "@!ended bra again; }" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
#else
  __device__ void initialize(int arrivals) { expected_ = arrivals, arrived_ = 0; }

  __device__ void arrive() {
    __threadfence_block();
    atomicAdd(&arrived_, 1u);
  }

  __device__ void wait(int parity) {
    const auto ended = [&] { return *(volatile uint32_t*)&arrived_ / expected_ % 2 != parity; };
#if CUKERN_LEVEL
    while (!ended()) __nanosleep(20);
    __threadfence_block();
#else
    host::wait_until(ended);
    host::land_copies(this);
#endif
  }
#endif

  template <int kThreads = kProducerThreads>
  __device__ void copy(void* to, const void* from, int bytes) {
#if CUKERN_LEVEL == 90
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(this))
        : "memory");
#elif CUKERN_LEVEL == 80
    for (int at = threadIdx.x % kThreads * 16; at < bytes; at += kThreads * 16)
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to) + at),
                   "l"((const char*)from + at)
                   : "memory");
#elif CUKERN_LEVEL
#pragma unroll 4
    for (int at = threadIdx.x % kThreads; at < bytes / 16; at += kThreads)
      ((int4*)to)[at] = ((const int4*)from)[at];
#else
    host::copy_later(to, from, bytes, this);
#endif
  }

  __device__ void arrive_after_copies(int bytes) {
#if CUKERN_LEVEL == 90
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
#else
    arrive_after_vec8s();
#endif
  }

  // Copies 16 bytes, or writes zeros and leaves `from` unread. A neighboring Vec8 is likely to be
  // wanted soon, so the L2 cache is asked for the whole line.
  __device__ void copy_vec8(void* to, const void* from, bool present) {
#if CUKERN_LEVEL >= 80
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(present ? 16 : 0)
                 : "memory");
#elif CUKERN_LEVEL
    *(int4*)to = present ? *(const int4*)from : int4{};
#else
    alignas(16) static const char zeros[16] = {};
    host::copy_later(to, present ? from : zeros, 16, this);
#endif
  }

  // The same for 4 bytes.
  __device__ void copy_word(void* to, const void* from, bool present) {
#if CUKERN_LEVEL >= 80
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(present ? 4 : 0)
                 : "memory");
#elif CUKERN_LEVEL
    *(int*)to = present ? *(const int*)from : 0;
#else
    static const int zero = 0;
    host::copy_later(to, present ? from : &zero, 4, this);
#endif
  }

  __device__ void arrive_after_vec8s() {
#if CUKERN_LEVEL >= 80
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
#else
    arrive();
#endif
  }

  __device__ void arrive_after_stores() {
    fence_shared_writes();
    arrive();
  }

 private:
  uint32_t expected_, arrived_;
};
