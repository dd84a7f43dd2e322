// Packs queries, keys and transposed values for attention.cu, one after another, in one launch.
#include "functional/packing.cuh"

template <class Real>
__global__ void pack_heads(const Real* query, const Real* key, const Real* value, uint16_t* packed,
                           int64_t first_head, Packing queries, Packing keys, Packing values) {
  const auto first = [&](const Real* source, const Packing& packing) {
    return source + first_head * packing.rows * packing.k_size;
  };
  // The queries are the operand A, which is never split.
  copy_panels<Real>(queries.count(), queries.layout<false>(), queries.reader(first(query, queries)),
                    packed);
  int64_t done = queries.layout<false>().packed_size(queries.count());
  done = keys.pack(first(key, keys), packed, done);
  values.pack(first(value, values), packed, done);
}
