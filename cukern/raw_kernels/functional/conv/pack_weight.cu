// Packs a convolution's weight for conv.cu: a matrix for each group, and a row for each filter.
#include "functional/panels.cuh"

template <class Real>
__global__ void pack_weight(const Real* weight, uint16_t* packed, Packing packing) {
  pack_panels(weight, packing, packed);
}
