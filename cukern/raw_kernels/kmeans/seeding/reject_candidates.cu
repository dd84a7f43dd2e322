// Rejection sampling for a pool of candidates, which were all drawn from the same potentials.
//
// A candidate stays valid with probability (its potential now) / (its potential when drawn). With
// one uniform number u, that holds until a new center comes within u times its squared distance
// when drawn. So rejects[a][b] can say in advance whether choosing a rejects b. A team owns a pair.
#include "kmeans/distance.cuh"

__global__ void reject_candidates(Centers candidates, const double* distances,
                                  const double* uniforms, uint8_t* rejects) {
  const int count = candidates.rows.n_rows;
  for (int64_t pair : grid_stride<kTeamSize>(count * count)) {
    const int chosen = int(pair) / count, other = int(pair) % count;
    const double square = defining_distance(candidates.rows, other, candidates, chosen);
    if (threadIdx.x % kTeamSize == 0) rejects[pair] = square < uniforms[other] * distances[other];
  }
}
