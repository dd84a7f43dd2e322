// Packs queries, keys and transposed values for attention.cu, one after another, in one launch.
#include "functional/panels.cuh"

template <class Real>
__global__ void pack_heads(const Real* query, const Real* key, const Real* value, uint16_t* packed,
                           int64_t first_head, Packing queries, Packing keys, Packing values) {
  const auto pack = [&](const Real* source, const Packing& packing) {
    pack_panels(source + first_head * packing.rows * packing.k_size, packing, packed);
    packed += packing.matrices * packing.panels * packing.k_chunks * packing.width * 16;
  };
  pack(query, queries), pack(key, keys), pack(value, values);
}
