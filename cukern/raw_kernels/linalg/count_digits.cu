// The first half of a radix sort's pass: a histogram of the digits, as counts[block][digit].
#include "linalg/radix.cuh"

__global__ void __launch_bounds__(kDigits)
    count_digits(const int* keys, int* counts, int items, int shift) {
  const Pass pass{items, shift};
  int* own = block_shared<Histogram>().counts;
  own[threadIdx.x] = 0;
  __syncthreads();
  pass.tally(keys, own);
  __syncthreads();
  counts[blockIdx.x * kDigits + threadIdx.x] = own[threadIdx.x];
}
