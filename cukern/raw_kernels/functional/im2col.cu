// Writes out patches, each as (tap row, tap column, channel). A thread moves kVector channels.
#include "common/runs.cuh"
#include "functional/geometry.cuh"

// Which of each image's patches are wanted.
struct Slice {
  int64_t first;
  int64_t step;
  int64_t length;
};

template <class Real, int kVector>
__global__ void im2col(const Real* x, Real* patches, Convolution conv, Slice slice) {
  const int vectors = conv.channels / kVector;
  const int64_t wanted = conv.images * slice.length;
  for (const int64_t item : grid_stride(wanted * conv.down.taps * conv.across.taps * vectors)) {
    Digits digits{item};
    const int channel = digits.next(vectors) * kVector;
    const int tap_column = digits.next(conv.across.taps), tap_row = digits.next(conv.down.taps);
    const int64_t image = digits.rest / slice.length;
    Digits patch{slice.first + digits.rest % slice.length * slice.step};
    const int column = patch.next(conv.across.outputs);
    const int64_t source = conv.source(image, patch.rest, column, tap_row, tap_column);
    const Real* from = x + source + channel * conv.input.channel;
    const int count = source == kNowhere ? 0 : kVector;
    ((Vector<Real, kVector>*)patches)[item] =
        conv.input.channel == 1 ? read_run<kVector, true>(from, 1, count)
                                : read_run<kVector, false>(from, conv.input.channel, count);
  }
}
