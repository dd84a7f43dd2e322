// Hopper's wgmma instruction, for each tile width and element type. Kernels use tile.cuh.
#pragma once
#include "common/numbers.cuh"

// The instruction names every accumulator register, so each width needs its own text.
// clang-format off
#define CUKERN_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define CUKERN_NAMES_32 CUKERN_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define CUKERN_NAMES_48 CUKERN_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define CUKERN_NAMES_64 CUKERN_NAMES_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define CUKERN_NAMES_96 CUKERN_NAMES_64 ", " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define CUKERN_NAMES_128 CUKERN_NAMES_96 ", " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define CUKERN_NAMES_256 CUKERN_NAMES_128 ", " \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

#define CUKERN_ACC_16(i) "+f"(acc[i]), "+f"(acc[i + 1]), "+f"(acc[i + 2]), "+f"(acc[i + 3]), \
  "+f"(acc[i + 4]), "+f"(acc[i + 5]), "+f"(acc[i + 6]), "+f"(acc[i + 7])
#define CUKERN_ACC_32(i) CUKERN_ACC_16(i), CUKERN_ACC_16(i + 8)
#define CUKERN_ACC_48(i) CUKERN_ACC_32(i), CUKERN_ACC_16(i + 16)
#define CUKERN_ACC_64(i) CUKERN_ACC_48(i), CUKERN_ACC_16(i + 24)
#define CUKERN_ACC_96(i) CUKERN_ACC_64(i), CUKERN_ACC_16(i + 32), CUKERN_ACC_16(i + 40)
#define CUKERN_ACC_128(i) CUKERN_ACC_64(i), CUKERN_ACC_64(i + 32)
#define CUKERN_ACC_256(i) CUKERN_ACC_128(i), CUKERN_ACC_128(i + 64)

// A comes from shared memory, by its descriptor, or from four registers. n0 to n6 are the numbers
// of the operands that follow the accumulators.
#define CUKERN_WGMMA(Element, type, width, n0, n1, n2, n3, n4, n5, n6)                          \
  template <int kTransposed = 0>                                                                \
  __device__ inline void wgmma(Element, float (&acc)[width / 2], uint64_t a, uint64_t b,       \
                               bool accumulate) {                                                     \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #n2 ", 0;"                            \
                 "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type            \
                 " {" CUKERN_NAMES_##width "}, %" #n0 ", %" #n1 ", p, 1, 1,"                 \
                 " %" #n3 ", %" #n3 "; }"                                                       \
                 : CUKERN_ACC_##width(0) : "l"(a), "l"(b), "r"(int(accumulate)), "n"(kTransposed));  \
  }                                                                                             \
  template <int kTransposed = 0>                                                                \
  __device__ inline void wgmma(Element, float (&acc)[width / 2], const uint32_t (&a)[4],       \
                               uint64_t b, bool accumulate) {                                         \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #n5 ", 0;"                            \
                 "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type            \
                 " {" CUKERN_NAMES_##width "}, {%" #n0 ", %" #n1 ", %" #n2 ", %" #n3 "},"       \
                 " %" #n4 ", p, 1, 1, %" #n6 "; }"                                           \
                 : CUKERN_ACC_##width(0)                                                       \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(accumulate)),          \
                   "n"(kTransposed));                                                           \
  }

#define CUKERN_WGMMA_WIDTHS(Element, type)                      \
  CUKERN_WGMMA(Element, type, 16, 8, 9, 10, 11, 12, 13, 14)     \
  CUKERN_WGMMA(Element, type, 32, 16, 17, 18, 19, 20, 21, 22)   \
  CUKERN_WGMMA(Element, type, 48, 24, 25, 26, 27, 28, 29, 30)   \
  CUKERN_WGMMA(Element, type, 64, 32, 33, 34, 35, 36, 37, 38)   \
  CUKERN_WGMMA(Element, type, 96, 48, 49, 50, 51, 52, 53, 54)   \
  CUKERN_WGMMA(Element, type, 128, 64, 65, 66, 67, 68, 69, 70)  \
  CUKERN_WGMMA(Element, type, 256, 128, 129, 130, 131, 132, 133, 134)

CUKERN_WGMMA_WIDTHS(Half, "f16")
CUKERN_WGMMA_WIDTHS(BFloat16, "bf16")
// clang-format on
