// Packs a convolution's weight for conv.cu: a matrix for each group or depth tap, and a row for
// each filter.
#include "functional/packing.cuh"

template <class Real>
__global__ void __launch_bounds__(1024)
    pack_weight(const Real* weight, uint16_t* packed, Packing packing) {
  packing.pack(weight, packed);
}
