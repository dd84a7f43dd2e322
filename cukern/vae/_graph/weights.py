"""Gives each step of a decoder its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from ..._layers.elements import PACKED
from ..._runtime import FLOAT32, Array, Call, DType, Shape
from .._architecture import Conv
from .._checkpoint.detect import Checkpoint
from .launch import plan_packing

Pair = tuple[Array, Array]


class Weights(Protocol):
    def plain(self, call: Call, name: str) -> Pair:
        """Return a layer's weight and bias, in one dtype."""

    def packed(self, call: Call, step: Conv) -> Pair: ...


@dataclass(frozen=True)
class LiveWeights:
    """Reads the tensors afresh at each step, and so follows every change to them."""

    read: Callable[[str], Any]
    dtype: DType

    def plain(self, call: Call, name: str) -> Pair:
        return self.pair(call, f"{name}.weight", f"{name}.bias")

    def pair(self, call: Call, weight: str, bias: str) -> Pair:
        pair = call.take(self.read(weight), weight), call.take(self.read(bias), bias)
        if pair[0].dtype == pair[1].dtype:
            return pair
        return call.copy(pair[0], FLOAT32), call.copy(pair[1], FLOAT32)

    def packed(
        self, call: Call, step: Conv, allocate: Callable[[Shape, DType], Array] | None = None
    ) -> Pair:
        weight, bias = self.plain(call, step.name)
        packer = plan_packing(call.device, step, weight.dtype, self.dtype)
        allocate = allocate or call.scratch
        packed = allocate((packer.weight_size,), PACKED), allocate((packer.bias_size,), FLOAT32)
        packer.launch(call.stream, weight, bias, *packed)
        return packed


class StoredWeights:
    """A snapshot on the call's device."""

    def __init__(self, call: Call, checkpoint: Checkpoint, dtype: DType) -> None:
        live, architecture = LiveWeights(checkpoint.tensor, dtype), checkpoint.architecture
        convs = (step for step in architecture.steps() if isinstance(step, Conv))
        self._layers = {step.name: live.packed(call, step, call.empty) for step in convs}
        for name, _ in architecture.layers():
            if name not in self._layers:
                weight, bias = live.plain(call, name)
                self._layers[name] = call.copy(weight, FLOAT32), call.copy(bias, FLOAT32)

    def plain(self, call: Call, name: str) -> Pair:
        return self._layers[name]

    def packed(self, call: Call, step: Conv) -> Pair:
        return self._layers[step.name]
