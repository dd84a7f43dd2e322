// im2col: writes out patches, each as (tap row, tap column, channel). A thread moves kVector
// channels.
//
// Neighboring threads take kAlong vectors from each of kPatches patches, so that they use whole
// sectors of memory whether the input is channels-last or channels-first.
#include "common/vectors.cuh"
#include "functional/conv/geometry.cuh"

constexpr int kAlong = 4, kPatches = 32;

// Which of each image's patches are wanted.
struct Slice {
  int64_t first;
  int64_t step;
  int64_t length;
};

template <class Real, int kVector>
__global__ void im2col(const Real* x, Real* patches, Convolution conv, Slice slice) {
  conv.assume_flat();
  const int vectors = conv.channels / kVector;
  const int64_t wanted = conv.images * slice.length;
  const int64_t length = int64_t(conv.height.taps) * conv.width.taps * vectors;
  const int64_t parts = ceil_div(length, int64_t(kAlong)),
                bundles = ceil_div(wanted, int64_t(kPatches));
  for (const int64_t item : grid_stride(bundles * parts * kPatches * kAlong)) {
    const int64_t team = item / (kPatches * kAlong);
    const int64_t row = team / parts * kPatches + item / kAlong % kPatches;
    const int64_t along = team % parts * kAlong + item % kAlong;
    if (row >= wanted || along >= length) continue;
    Unravel index{along};
    const int channel = index.next(vectors) * kVector;
    const int tap_column = index.next(conv.width.taps), tap_row = index.rest;
    const int64_t image = row / slice.length;
    Unravel patch{slice.first + row % slice.length * slice.step};
    const int column = patch.next(conv.width.outputs);
    const int64_t source = conv.source(image, 0, patch.rest, column, tap_row, tap_column);
    const Real* from = x + source + channel * conv.input.channel;
    const int count = source == kNowhere ? 0 : kVector;
    ((Vector<Real, kVector>*)patches)[row * length + along] =
        conv.input.channel == 1 ? load_vector<kVector, true>(from, 1, count)
                                : load_vector<kVector, false>(from, conv.input.channel, count);
  }
}
