"""Works out which decoder a checkpoint holds, and checks that it holds all of it."""

import re
import statistics
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from ..._runtime import Shape
from .._architecture import MAX_LEVELS, Architecture
from .._config import Config
from .names import find_decoder


class Checkpoint:
    """Tensors under diffusers' names, as OIHW. None is read until it is asked for."""

    def __init__(
        self, shapes: Mapping[str, Shape], read: Callable[[str], Any], config: Config
    ) -> None:
        self.config, self._read, self._keys = config, read, find_decoder(shapes)
        self._stored = {name: tuple(shapes[key]) for name, key in self._keys.items()}
        convs = [shape for shape in self._stored.values() if len(shape) == 4]
        # MLX stores convolutions as OHWI.
        self._channels_last = sum(s[1:3] == (3, 3) for s in convs) > sum(
            s[2:] == (3, 3) for s in convs
        )
        self.architecture = self._infer()
        self._check()

    @classmethod
    def of(cls, tensors: Mapping[str, Any], config: Config) -> Self:
        shapes = {
            key: getattr(value, "shape", None) or np.shape(value) for key, value in tensors.items()
        }
        return cls(shapes, tensors.__getitem__, config)

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def tensor(self, name: str) -> Any:
        tensor = self._read(self._keys[name])
        if self._channels_last and len(self._stored[name]) == 4:
            return tensor.swapaxes(1, 3).swapaxes(2, 3)
        return tensor

    def require(self, name: str, shape: Shape) -> None:
        found = self._shape(name, len(shape))
        if found != shape:
            raise ValueError(
                f"The tensor {self._keys[name]} must have shape {self._as_stored(shape)}, got"
                f" {self._stored[name]}."
            )

    def _shape(self, name: str, axes: int) -> Shape:
        if name not in self._stored:
            raise ValueError(f"The checkpoint lacks the tensor {name}, as diffusers names it.")
        shape = self._stored[name]
        if len(shape) == 4 and self._channels_last:
            return shape[0], shape[3], *shape[1:3]
        if len(shape) == 2 and axes == 4:
            return *shape, 1, 1
        if len(shape) != axes:
            raise ValueError(
                f"The tensor {self._keys[name]} must have {axes} axes, got shape {shape}."
            )
        return shape

    def _as_stored(self, shape: Shape) -> Shape:
        return (
            (shape[0], *shape[2:], shape[1]) if self._channels_last and len(shape) == 4 else shape
        )

    def _infer(self) -> Architecture:
        """The config has the last word, so that a layer which is wholly missing is noticed."""
        config = self.config
        widths = config.get("decoder_block_out_channels", config.get("block_out_channels"))
        if widths is None:
            levels = max(
                self._count(r"up_blocks\.(\d+)\."), self._count(r"up_blocks\.(\d+)\.upsamplers") + 1
            )
            if levels > MAX_LEVELS:
                raise ValueError(
                    f"The checkpoint has {levels} up_blocks, but may have {MAX_LEVELS}."
                )
            widths = [self._width(level) for level in reversed(range(levels))]
        blocks = max(self._count(r"up_blocks\.\d+\.resnets\.(\d+)\."), 1)
        found = {
            "block_out_channels": widths,
            "latent_channels": self._shape("conv_in.weight", 4)[1],
            "layers_per_block": blocks - 1,
            "out_channels": self._shape("conv_out.weight", 4)[0],
            "norm_num_groups": 32,
            "mid_block_add_attention": True,
            "use_post_quant_conv": any(map(self._has, ("post_quant_conv.", "quant_conv.", "bn."))),
        }
        return Architecture.of(found | dict(config))

    def _has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._stored)

    def _count(self, pattern: str) -> int:
        numbers = (int(found[1]) for name in self._stored if (found := re.match(pattern, name)))
        return max(numbers, default=-1) + 1

    def _width(self, level: int) -> int:
        """Take a vote, so that an error names the tensor that is wrong, and no other."""
        pattern = re.compile(rf"up_blocks\.{level}\.resnets\.\d+\.(conv|norm2)")
        sizes = [shape[0] for name, shape in self._stored.items() if shape and pattern.match(name)]
        return statistics.mode(sizes or self._shape(f"up_blocks.{level}.resnets.0.conv1.bias", 1))

    def _check(self) -> None:
        expected = set()
        for layer, shape in self.architecture.layers():
            for name, wanted in ((f"{layer}.weight", shape), (f"{layer}.bias", shape[:1])):
                self.require(name, wanted)
                expected.add(name)
        for name, key in self._keys.items():
            if name not in expected and not name.startswith(("bn.", "quant_conv.")):
                raise ValueError(
                    f"Unknown architecture: the decoder has no place for the tensor {key}."
                )
        widths, groups = self.architecture.widths, self.architecture.groups
        if any(width % groups for width in widths):
            raise ValueError(f"norm_num_groups={groups} must divide the widths {widths[::-1]}.")
