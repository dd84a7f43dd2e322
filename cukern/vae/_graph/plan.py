"""Lays a network's steps out in memory for one size of batch, and binds their launches."""

import functools
from collections import defaultdict
from functools import partial

from ..._layers.elements import MAX_TRUNCATED_TERMS
from ..._runtime import FLOAT32, Bound, Device, DType, Parts, Shape, binding_together, cached_plan
from ...functional._attention.launch import plan_attention
from .._architecture import Architecture, ImageArchitecture
from .._network import Conv, Load, RmsNorm, Shortcut, Step
from .batch import Batch, padded
from .launch import bind_conv, bind_norm_affine, bind_rms_norm, lay_out_moments
from .moves import Planes, bind_shortcut, plan_load, plan_store


class Plan:
    """Most frames are dead once the next has been made, and share the buffers of one arena.

    The rest are the history that a clip's causal convolutions read. `given` is the dtype of the
    caller's arrays, and `source` the one that the norms' weights most likely have.
    """

    def __init__(
        self, device: Device, architecture: Architecture, batch: Batch, given: DType, source: DType
    ) -> None:
        self.device, self.architecture, self.batch, self.given = device, architecture, batch, given
        self.steps = architecture.network.steps
        self.groups = architecture.groups if isinstance(architecture, ImageArchitecture) else None
        convs = [step for step in self.steps if isinstance(step, Conv)]
        #: Each step that a GroupNorm follows, and the norm's name.
        self.norms = {step.inputs[0]: step.norm for step in convs if step.norm}
        #: How many of a step's frames outlive its last reader, if any do.
        self.history = _count_history(self.steps) if batch.is_clip else {}
        last_readers = {read: step for step in self.steps for read in step.inputs}
        #: For each step, the inputs with a history that no later step reads.
        self.last_reads = defaultdict[Step, list[Step]](list)
        for read in self.history:
            self.last_reads[last_readers[read]].append(read)
        #: The memory for one frame of each of those.
        self.frames = {step: Parts.of(self._buffer([step])) for step in self.history}

        self.buffers = _assign_buffers(self.steps, last_readers, self.history)
        sharers = defaultdict[int, list[Step]](list)
        for step, buffer in self.buffers.items():
            sharers[buffer].append(step)
        #: Each buffer, and then GroupNorm's moments and maps.
        self.arena = Parts.of(
            *(self._buffer(sharers[buffer]) for buffer in range(len(sharers))),
            *self._group_norm_parts(convs),
        )

        #: Takes a step that a GroupNorm follows, and the dtype of the norm's weights.
        self.norm_affine = functools.cache(
            partial(bind_norm_affine, device, batch, self.groups or 1)
        )
        with binding_together(device):
            self.launches = {
                step: self._bind(step) for step in self.steps if not isinstance(step, Load)
            }
            #: For the first frame of each convolution that changes the period.
            self.copies = {
                step: bind_shortcut(device, step, batch)
                for step in convs
                if step.period != step.inputs[0].period
            }
            last = self._planes(self.steps[-1])
            #: One for each of the architecture's outputs.
            self.stores = [
                plan_store(device, last, output, batch.dtype, given)
                for output in architecture.outputs
            ]
            # These are looked up as they run, and are bound here only to compile with the rest.
            for step in self.steps:
                if isinstance(step, Load):
                    self.load(step, source if step.name else FLOAT32)
                elif isinstance(step, Conv) and step in self.norms:
                    self.norm_affine(step, source)

    def load(self, step: Load, source: DType) -> Bound:
        """`source` is the dtype of the step's weight."""
        dtype, is_inner = self.batch.dtype, bool(step.inputs)
        given = dtype if is_inner else self.given
        return plan_load(self.device, self._planes(step), given, source, dtype, is_inner)

    def _planes(self, step: Step) -> Planes:
        is_image = step is self.steps[0 if self.architecture.is_encoder else -1]
        patch = self.architecture.patch if is_image else 1
        return Planes(self.batch.images, *self.batch.plane(step), step.channels, patch)

    def _buffer(self, steps: list[Step]) -> tuple[Shape, DType]:
        """Describe one that can hold a frame of any of these steps."""
        values = max(self.batch.pixels(step) * padded(step.channels) for step in steps)
        return (values,), self.batch.dtype

    def _group_norm_parts(self, convs: list[Conv]) -> list[tuple[Shape, DType]]:
        batch, moments, channels = self.batch, 0, 0
        for step in convs:
            if self.groups and step in self.norms:
                layout = lay_out_moments(step, batch, self.groups, self.device.limits)
                moments = max(moments, layout.bundles * layout.parts)
                channels = max(channels, padded(step.channels))
        floats = 4 if batch.dtype == FLOAT32 else 2
        return [((batch.images, moments, floats), FLOAT32), ((batch.images, channels, 2), FLOAT32)]

    def _bind(self, step: Step) -> Bound:
        if isinstance(step, Conv):
            return bind_conv(self.device, step, self.batch, self.groups)
        if isinstance(step, RmsNorm):
            return bind_rms_norm(self.device, step, self.batch)
        if isinstance(step, Shortcut):
            return bind_shortcut(self.device, step, self.batch)

        def attend(tokens: int) -> Bound:
            shape = self.batch.images, tokens, padded(step.channels)
            scale = step.channels**-0.5
            return plan_attention(self.device, shape, shape, shape, self.batch.dtype, scale)[1]

        for tokens in (1, MAX_TRUNCATED_TERMS + 1):  # So that no other size has to compile.
            attend(tokens)
        return attend(self.batch.pixels(step) // self.batch.images)


plan_for = cached_plan(Plan)


def _count_history(steps: list[Step]) -> dict[Step, int]:
    """A reader with a shorter period reads the same frames again."""
    history: dict[Step, int] = {}
    for step in steps:
        for read in step.inputs[:1]:
            if frames := step.reach - (step.period >= read.period):
                history[read] = max(history.get(read, 0), frames)
    return history


def _assign_buffers(
    steps: list[Step], last_readers: dict[Step, Step], history: dict[Step, int]
) -> dict[Step, int]:
    """Give each step the lowest buffer that holds nothing still needed, so that few grow large."""
    buffers: dict[Step, int] = {}
    busy: set[int] = set()
    for step in steps:
        if step not in history:
            buffers[step] = min(set(range(len(busy) + 1)) - busy)
            busy.add(buffers[step])
        busy -= {
            buffers[read] for read in step.inputs if read in buffers and last_readers[read] is step
        }
    return buffers
