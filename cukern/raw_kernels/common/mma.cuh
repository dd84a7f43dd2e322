// Ampere's ldmatrix and mma.sync instructions. Kernels use tile.cuh or warp_tile.cuh.
#pragma once
#include "common/numbers.cuh"

// Lanes 8i to 8i + 7 give the row addresses of the 8 x 8 matrix that is loaded into fragments[i].
__device__ inline void load_matrices(uint32_t (&fragments)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(shared_address(row))
               : "memory");
}

__device__ inline void load_transposed(uint32_t (&fragments)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(shared_address(row))
               : "memory");
}

#define CUKERN_MMA(Element, type)                                                         \
  __device__ inline void mma(Element, float* acc, const uint32_t* a, const uint32_t* b) { \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                            \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])                          \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));              \
  }

CUKERN_MMA(Half, "f16")
CUKERN_MMA(BFloat16, "bf16")
