// Tallies blocks of distances by cluster, and turns the tally into silhouettes.
#include "common/reduce.cuh"
#include "common/rows.cuh"
#include "kmeans/silhouettes/tally.cuh"

constexpr int kTeamSize = 8;

// A block of distances has `width` columns of a longer list of rows, from place `first` on. The
// list is sorted by cluster: the i-th that the block touches is clusters[i], from starts[i] on.
struct Columns {
  const int* clusters;
  const int* starts;
  int n_clusters;
  int first;
  int width;
};

// `carried` has each row's sum for a cluster that goes on from one block to the next. A team owns a
// row.
template <class Real>
__global__ void tally_distances(const Real* distances, int n_rows, Columns columns, double* carried,
                                Tally tally) {
  for (const int64_t row : grid_stride<kTeamSize>(n_rows))
    for (int i = 0; i < columns.n_clusters; ++i) {
      const int begin = columns.starts[i] - columns.first;
      const int end = columns.starts[i + 1] - columns.first;
      double sum = 0;
      for (int j = max(begin, 0) + threadIdx.x % kTeamSize; j < min(end, columns.width);
           j += kTeamSize)
        sum += distances[row * columns.width + j];
      sum = reduce_lanes<kTeamSize>(sum, Sum{});
      if (threadIdx.x % kTeamSize != 0) continue;
      if (begin < 0) sum += carried[row];
      if (end > columns.width)
        carried[row] = sum;
      else
        tally.add(row, columns.clusters[i], sum);
    }
}

// For the cosine, from half the squared distances to some clusters' means of unit rows. With such a
// mean m, a unit row's mean of 1 - cosine is |x - m|^2 / 2 + (1 - |m|^2) / 2, and `spreads` has the
// second term. A zero row is at distance 1 from all but itself.
template <class Real>
__global__ void tally_cosines(const Real* distances, int n_rows, int first, int width,
                              const double* spreads, const double* factors, Tally tally) {
  for (const int64_t row : grid_stride(n_rows))
    for (int cluster = first; cluster < first + width; ++cluster) {
      const double mean = distances[row * width + cluster - first] + spreads[cluster];
      const int size = tally.sizes[cluster];
      tally.add(row, cluster, factors[row] ? size * mean : size - (tally.labels[row] == cluster));
    }
}

template <class Real>
__global__ void score_silhouettes(Tally tally, int n_rows, Real* scores) {
  for (const int64_t row : grid_stride(n_rows)) {
    const double a = tally.within[row], b = tally.between[row];
    const bool is_defined = tally.sizes[tally.labels[row]] > 1 && max(a, b) > 0;
    narrow(is_defined ? (b - a) / max(a, b) : 0, scores[row]);
  }
}
