"""Runs a plan, one frame of the clip at a time."""

from collections import defaultdict
from typing import NamedTuple

from ..._runtime import FLOAT32, Array, Call, Parts, ceil_div
from .._network import Conv, Load, RmsNorm, Shortcut, Step
from .plan import Plan
from .weights import Weights

_MOST_TAPS = 3


class Piece(NamedTuple):
    """A caller's array of shape (N, C, T, H, W), which holds a clip from its frame `first` on."""

    array: Array
    first: int = 0

    def of(self, images: slice) -> "Piece":
        return Piece(self.array[images], self.first)


class Run:
    """A batch on its way through a network. Its memory stops growing after a few frames.

    A tick is one frame of the clip. A step whose period is longer makes its frame at the first of
    that frame's ticks in a decoder, and at the last in an encoder. The first of `faults` is set for
    input that is not finite, and the second for such a result.
    """

    def __init__(self, call: Call, plan: Plan, weights: Weights, faults: Array) -> None:
        self._plan, self._weights, self._faults = plan, weights, (faults, faults[1:])
        self._tick = 0
        *buffers, self._moments, self._norm = call.parts(plan.arena)
        #: Each step's latest frames.
        self._frames = {step: list[Array]() for step in plan.history} | {
            step: [buffers[at]] for step, at in plan.buffers.items()
        }
        self._spares = defaultdict[Parts, list[Array]](list)

    def advance(self, call: Call, source: Piece, results: list[Piece]) -> None:
        """Run one tick."""
        plan = self._plan
        for step in plan.steps:
            if (number := self._due(step)) is not None:
                if step in plan.history:
                    spares = self._spares[plan.frames[step]]
                    self._frames[step].append(
                        spares.pop() if spares else call.parts(plan.frames[step])[0]
                    )
                self._make(call, step, number, source)
            for read in plan.last_reads.get(step, ()):
                if len(self._frames[read]) > plan.history[read]:
                    self._spares[plan.frames[read]].append(self._frames[read].pop(0))
        if (number := self._due(plan.steps[-1])) is not None:
            self._store(call, number, results)
        self._tick += 1

    def _due(self, step: Step) -> int | None:
        """Return the number of the frame that a step makes in this tick, if it makes one."""
        ticks_before = self._tick if self._plan.architecture.is_encoder else max(self._tick - 1, 0)
        return None if ticks_before % step.period else ceil_div(self._tick, step.period)

    def _make(self, call: Call, step: Step, number: int, source: Piece) -> None:
        y, inputs = self._frames[step][-1], [self._frames[read][-1] for read in step.inputs]
        added = inputs[1] if len(inputs) > 1 else None
        if isinstance(step, Conv):
            self._convolve(call, step, number, added, y)
        elif isinstance(step, RmsNorm):
            self._plan.launches[step](call.stream, *inputs, self._weights.gain(call, step), y)
        elif isinstance(step, Load):
            self._load(call, step, number, source, y)
        elif isinstance(step, Shortcut):
            earlier = self._frames[step.inputs[0]][-2] if step.reach > 1 and number else None
            dt = (number + 1) % 2 if step.period < step.inputs[0].period else 0
            self._plan.launches[step](call.stream, inputs[0], earlier, added, y, dt)
        else:
            self._plan.launches[step](call, *inputs, y)

    def _convolve(self, call: Call, step: Conv, number: int, skip: Array | None, y: Array) -> None:
        plan, frames = self._plan, self._frames[step.inputs[0]]
        if number == 0 and step in plan.copies:
            plan.copies[step](call.stream, frames[-1], None, skip, y, 0)
            return

        # Taps that would read the zeros before the clip are left out. Where the rate doubles, the
        # clip starts after the first frame.
        part, depth_taps = step.parts[0], min(len(frames), step.reach)
        if len(step.parts) > 1:
            part, depth_taps = step.parts[(number + 1) % 2], min((number + 1) // 2, step.reach)
        packed = self._weights.packed(call, step, part, depth_taps)
        read = *frames[::-1][:depth_taps], *[None] * (_MOST_TAPS - depth_taps)
        next_norm = plan.norms.get(step)
        norm, sums = self._norm if step.norm else None, self._moments if next_norm else None
        plan.launches[step](call.stream, *read, norm, *packed, skip, y, sums)
        if next_norm:
            weight, bias = self._weights.plain(call, next_norm)
            plan.norm_affine(step, weight.dtype)(
                call.stream, self._moments, weight, bias, self._norm
            )

    def _load(self, call: Call, step: Load, number: int, source: Piece, y: Array) -> None:
        weight, bias = self._weights.plain(call, step.name) if step.name else (None, None)
        if is_inner := bool(step.inputs):
            x, place = self._frames[step.inputs[0]][-1], (0, 1)
        else:
            x, place = source.array, (number - source.first, source.array.shape[2])
        load = self._plan.load(step, FLOAT32 if weight is None else weight.dtype)
        load(call.stream, x, weight, bias, y, self._faults[is_inner], *place)

    def _store(self, call: Call, number: int, results: list[Piece]) -> None:
        x = self._frames[self._plan.steps[-1]][-1]
        for store, (y, first) in zip(self._plan.stores, results, strict=True):
            store(call.stream, x, y, self._faults[1], number - first, y.shape[2])
