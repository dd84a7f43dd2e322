"""Runs a caller's batch through a network, a few images at a time, and reports overflow."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from ..._layers.checks import check_choice
from ..._runtime import INT32, Array, Call, DType, progress_bar
from .._architecture import Architecture
from .batch import Batch
from .plan import plan_for
from .run import Piece, Run
from .shapes import Shapes, input_name
from .weights import Weights

#: Small images run together, up to this many pixels, which fill any GPU. A clip's history takes
#: more memory, so fewer clips do.
_PIXELS_AT_ONCE, _CLIP_PIXELS_AT_ONCE = 2**20, 2**18


def check_dtype(dtype: Any, *others: str) -> DType:
    """Take a name, or a dtype of NumPy or torch."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return np.dtype(check_choice(name, "dtype", ("bfloat16", "float16", "float32", *others)))


class Job:
    """Results have the dtype of the input `x`, and come from arithmetic in `dtype`."""

    def __init__(
        self,
        call: Call,
        architecture: Architecture,
        weights: Weights,
        x: Array,
        dtype: DType,
        padding_mode: str,
    ) -> None:
        self._padding_mode = check_choice(padding_mode, "padding_mode", ("zeros", "circular"))
        self._architecture, self._weights, self._dtypes = architecture, weights, (dtype, x.dtype)
        self.shapes, self._is_capturing = Shapes.of(architecture, x.shape), call.is_capturing()
        if self._is_capturing and dtype == np.float16:
            raise ValueError(
                f"A float16 {architecture.half} must wait to check for overflow, so it"
                " cannot be captured in a CUDA graph. Use bfloat16."
            )
        self._faults = call.zeros((2,), INT32)
        #: The runs of a clip that comes or goes in pieces, and the frames that they have taken.
        self._runs: list[tuple[slice, Run]] = []
        self._taken = 0

    def run_whole(self, call: Call, x: Array) -> list[Array]:
        """Return the results for whole images or clips."""
        shapes, period = self.shapes, self._architecture.period
        shapes.check_frames()
        ticks, full = shapes.ticks(shapes.frames), shapes.results(shapes.given(shapes.frames))
        results = [call.empty(shapes.as_given(shape), x.dtype) for shape in full]
        if not results[0].size:
            return results
        source = Piece(x.reshape(*shapes.full))
        pieces = [
            Piece(result.reshape(*shape)) for result, shape in zip(results, full, strict=True)
        ]
        groups = self._groups(is_clip=ticks > 1)
        unit = "frame" if ticks > 1 else "image"
        # Even a hidden bar starts a thread.
        is_brief = len(groups) * ticks == 1
        with nullcontext() if is_brief else progress_bar(shapes.images * ticks, unit) as bar:
            for images, batch in groups:
                run = self._begin(call, batch)
                for tick in range(ticks):
                    run.advance(call, source.of(images), [piece.of(images) for piece in pieces])
                    if tick % period == 0:
                        self._check(call)
                    if bar is not None:
                        bar.update(batch.images)
                del run  # Before the next one takes its memory.
        return results

    def run_piece(self, call: Call, x: Array) -> list[Array]:
        """Return the results that the next frames of the clips complete."""
        shapes, before = self.shapes, self._taken
        self._taken += x.shape[2]
        first = shapes.given(before)
        full = shapes.results(shapes.given(self._taken) - first)
        results = [call.empty(shape, x.dtype) for shape in full]
        for _ in range(shapes.ticks(before), shapes.ticks(self._taken)):
            self._advance(call, Piece(x, before), [Piece(result, first) for result in results])
        self._check(call)
        return results

    def run_frame(self, call: Call, z: Array, tick: int) -> Array:
        """Return a decoder's next frame of each clip, with no axis for time."""
        (shape,) = self.shapes.results(1)
        frame = call.empty((*shape[:2], *shape[3:]), z.dtype)
        self._advance(call, Piece(z), [Piece(frame.reshape(*shape), tick)])
        self._check(call)
        return frame

    def _advance(self, call: Call, source: Piece, results: list[Piece]) -> None:
        if not self._runs and self.shapes.image_pixels:
            groups = self._groups(is_clip=True)
            self._runs = [(images, self._begin(call, batch)) for images, batch in groups]
        for images, run in self._runs:
            run.advance(call, source.of(images), [piece.of(images) for piece in results])

    def _groups(self, is_clip: bool) -> list[tuple[slice, Batch]]:
        shapes = self.shapes
        patch = self._architecture.patch if self._architecture.is_encoder else 1
        sides = shapes.height // patch, shapes.width // patch
        pixels = _CLIP_PIXELS_AT_ONCE if is_clip else _PIXELS_AT_ONCE
        most = max(pixels // max(shapes.image_pixels, 32**2), 1)
        batch = Batch(most, *sides, self._dtypes[0], self._padding_mode, is_clip)
        return [
            (slice(first, first + most), batch._replace(images=min(most, shapes.images - first)))
            for first in range(0, shapes.images, most)
        ]

    def _begin(self, call: Call, batch: Batch) -> Run:
        dtypes = self._dtypes[1], self._weights.usual_dtype
        plan = plan_for(call.device, self._architecture, batch, *dtypes)
        return Run(call, plan, self._weights, self._faults)

    def _check(self, call: Call) -> None:
        """Wait for the work so far, and raise its faults."""
        if self._is_capturing:
            return
        in_input, in_results = call.download(self._faults)
        name, half = input_name(self._architecture), self._architecture.half
        if in_input:
            raise ValueError(f"{name} must be finite, but has NaN or infinity.")
        if in_results and np.dtype(np.float16) in self._dtypes:
            raise OverflowError(
                f"The {half}'s values exceed the range of float16. Use bfloat16, which is as fast."
            )
        if in_results:
            raise OverflowError(
                f"The {half}'s results are not finite: {name} is far too large, or a weight is not"
                " finite."
            )
