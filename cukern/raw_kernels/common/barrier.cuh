// An mbarrier in shared memory, and the asynchronous copies that signal it. Hopper and Blackwell
// have bulk copies, Ampere has cp.async, and Turing and the cpu device emulate the barrier with a
// counter.
#pragma once
#include "common/base.cuh"

// How many threads of a producer warp, or of a producer warpgroup, take part in a copy.
constexpr int kProducerLanes = CUKERN_BULK_COPIES || CUKERN_LEVEL == 0 ? 1 : kWarpSize;
constexpr int kProducerThreads = kProducerLanes == 1 ? 1 : kWarpgroupSize;

// wgmma and bulk copies are ordered after ordinary accesses to shared memory only by this.
__device__ inline void fence_async_proxy() {
#if CUKERN_BULK_COPIES
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// A bulk copy's target. Only the toolkits that know Blackwell can name the block's own memory, and
// GeForce cards need that to be fast.
#if __CUDA_ARCH__ >= 1000
#define CUKERN_OWN_SHARED "shared::cta"
#else
#define CUKERN_OWN_SHARED "shared::cluster"
#endif

// Copies 16 bytes, or writes zeros and leaves `from` unread. It does nothing unless it is `wanted`.
struct Vec8Copy {
  void* to;
  const void* from;
  bool present = true;
  bool wanted = true;
};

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
    fence_async_proxy();
  }

  __device__ void arrive() {
    asm volatile(
        "{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(this))
        : "memory");
  }

  // try_wait suspends the warp. test_wait does not, so it sleeps, or it would take issue slots from
  // the warps that multiply.
  __device__ void wait(int parity) {
    asm volatile(
        "{ .reg .pred ended; again:"
#if CUKERN_BULK_COPIES
        "mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;"
#else
        "mbarrier.test_wait.parity.shared.b64 ended, [%0], %1; @!ended nanosleep.u32 20;"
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

  // On Turing, each thread has kBatch loads in flight at a time.
  template <int kThreads = kProducerThreads, int kBatch = (kThreads > kWarpSize ? 4 : 16)>
  __device__ void copy(void* to, const void* from, int bytes) {
#if CUKERN_BULK_COPIES
    asm volatile(
        "cp.async.bulk." CUKERN_OWN_SHARED
        ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
        "l"(from), "r"(bytes), "r"(shared_address(this))
        : "memory");
#elif CUKERN_LEVEL == 80
    for (int at = threadIdx.x % kThreads * 16; at < bytes; at += kThreads * 16)
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to) + at),
                   "l"((const char*)from + at)
                   : "memory");
#elif CUKERN_LEVEL
#pragma unroll 1
    for (int first = threadIdx.x % kThreads; first < bytes / 16; first += kBatch * kThreads)
      copy_vec8s<kBatch>([&](int i) {
        const int at = first + i * kThreads;
        return Vec8Copy{(int4*)to + at, (const int4*)from + at, true, at < bytes / 16};
      });
#else
    host::copy_later(to, from, bytes, this);
#endif
  }

  __device__ void arrive_after_copies(int bytes) {
#if CUKERN_BULK_COPIES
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

  // Makes the copies copy_of(0) to copy_of(kCount - 1). Turing copies through registers, so it
  // starts many loads before it stores any.
  template <int kCount, class CopyOf>
  __device__ void copy_vec8s(CopyOf copy_of) {
#if CUKERN_LEVEL == 75
    constexpr int kBatch = kCount < 16 ? kCount : 16;
#pragma unroll
    for (int first = 0; first < kCount; first += kBatch) {
      int4 loaded[kBatch];
#pragma unroll
      for (int item = 0; item < 2 * kBatch; ++item) {
        const int i = item % kBatch;
        if (first + i >= kCount) continue;
        const Vec8Copy copy = copy_of(first + i);
        if (item < kBatch)
          loaded[i] = copy.wanted && copy.present ? __ldg((const int4*)copy.from) : int4{};
        else if (copy.wanted)
          *(int4*)copy.to = loaded[i];
      }
    }
#else
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      if (const Vec8Copy copy = copy_of(i); copy.wanted)
        copy_vec8(copy.to, copy.from, copy.present);
#endif
  }

  // The same as copy_vec8(), for 4 bytes.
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
    fence_async_proxy();
    arrive();
  }

 private:
  uint32_t expected_, arrived_;
};
