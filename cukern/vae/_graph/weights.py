"""Gives each step of a network its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..._layers.elements import PACKED
from ..._runtime import FLOAT32, Array, Call, DType, Shape
from .._architecture import Architecture
from .._network import Conv, Load, RmsNorm
from .batch import padded
from .launch import plan_packing
from .moves import load_gain

_Allocate = Callable[[Shape, DType], Array]


class Packed(NamedTuple):
    weight: Array
    bias: Array


class Weights(Protocol):
    @property
    def usual_dtype(self) -> DType:
        """The dtype that `plain` most likely returns."""

    def plain(self, call: Call, name: str) -> list[Array]:
        """Return a layer's weight and bias, in one dtype."""

    def packed(self, call: Call, step: Conv, part: int, depth_taps: int) -> Packed:
        """Return one part of a convolution, with at least its last `depth_taps` in time."""

    def gain(self, call: Call, step: RmsNorm) -> Array:
        """Return a norm's weight, in float32 and padded as its frames are."""


@dataclass(frozen=True)
class LiveWeights:
    """Reads the tensors afresh at each step, and so follows every change to them."""

    read: Callable[[str], Any]
    architecture: Architecture
    dtype: DType

    @property
    def usual_dtype(self) -> DType:
        return self.dtype

    def plain(self, call: Call, name: str) -> list[Array]:
        return take_alike(call, self.read, f"{name}.weight", f"{name}.bias")

    def packed(
        self, call: Call, step: Conv, part: int, depth_taps: int, allocate: _Allocate | None = None
    ) -> Packed:
        weight, bias = self.plain(call, step.name)
        if len(bias) != step.channels:
            filters = slice(part * step.channels, (part + 1) * step.channels)
            weight, bias = weight[filters], bias[filters]
        packer = plan_packing(call.device, step, depth_taps, weight.dtype, self.dtype)
        allocate = allocate or call.scratch
        packed = Packed(
            allocate((packer.weight_size,), PACKED), allocate((packer.bias_size,), FLOAT32)
        )
        packer.launch(call.stream, weight, bias, *packed)
        return packed

    def gain(self, call: Call, step: RmsNorm, allocate: _Allocate | None = None) -> Array:
        (gamma,) = take_alike(call, self.read, f"{step.name}.gamma")
        gain = (allocate or call.scratch)((padded(step.channels),), FLOAT32)
        load_gain(call, gamma, gain)
        return gain


class StoredWeights:
    """A snapshot on the call's device."""

    usual_dtype = FLOAT32

    def __init__(self, call: Call, live: LiveWeights) -> None:
        self._plain: dict[str, list[Array]] = {}
        #: By the layer's name and part, because a network is traced anew once its cache is full.
        self._packed: dict[tuple[str, int], Packed] = {}
        self._gains: dict[str, Array] = {}
        for step in live.architecture.network.steps:
            name = step.name if isinstance(step, Load) else None
            if isinstance(step, RmsNorm):
                self._gains[step.name] = live.gain(call, step, call.empty)
            elif isinstance(step, Conv):
                name = step.norm
                for part in step.parts:
                    self._packed[step.name, part] = live.packed(
                        call, step, part, step.reach, call.empty
                    )
            if name and name not in self._plain:
                self._plain[name] = [call.copy(each, FLOAT32) for each in live.plain(call, name)]

    def plain(self, call: Call, name: str) -> list[Array]:
        return self._plain[name]

    def packed(self, call: Call, step: Conv, part: int, depth_taps: int) -> Packed:
        return self._packed[step.name, part]

    def gain(self, call: Call, step: RmsNorm) -> Array:
        return self._gains[step.name]


def take_alike(call: Call, read: Callable[[str], Any], *names: str) -> list[Array]:
    """Return some tensors in one dtype."""
    arrays = [call.take(read(name), name) for name in names]
    if len({array.dtype for array in arrays}) == 1:
        return arrays
    return [call.copy(array, FLOAT32) for array in arrays]
