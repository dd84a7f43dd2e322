"""Works out which encoder or decoder a checkpoint holds, and checks that it holds all of it."""

import math
import re
import statistics
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from ..._runtime import Shape
from .._architecture import MAX_LEVELS, Architecture, ImageArchitecture, VideoArchitecture
from .._config import VIDEO_CLASSES, Config, Half
from .names import BESIDE_HALVES, find_half, is_for_video, numbers_in

#: Wan 2.2 folds each 2 x 2 pixels of an RGB image into this many channels.
_PATCHED_CHANNELS = 12


class Checkpoint:
    """Tensors under diffusers' names, as OIHW or OIDHW. None is read until it is asked for."""

    def __init__(
        self, shapes: Mapping[str, Shape], read: Callable[[str], Any], config: Config, half: Half
    ) -> None:
        self.config, self._read, self._keys = config, read, find_half(shapes, half)
        self._half, self._blocks = half, "down_blocks" if half == "encoder" else "up_blocks"
        self._stored = {name: tuple(shapes[key]) for name, key in self._keys.items()}
        convs = [shape for shape in self._stored.values() if len(shape) == 4]
        # MLX stores convolutions as OHWI.
        self._channels_last = sum(s[1:3] == (3, 3) for s in convs) > sum(
            s[2:] == (3, 3) for s in convs
        )
        self.architecture = self._infer()
        self._check()

    @classmethod
    def of(cls, tensors: Mapping[str, Any], config: Config, half: Half) -> Self:
        shapes = {
            key: getattr(value, "shape", None) or np.shape(value) for key, value in tensors.items()
        }
        return cls(shapes, tensors.__getitem__, config, half)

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
        is_video, kind = is_for_video(self._stored), self.config.get("_class_name")
        if kind and is_video != (kind in VIDEO_CLASSES):
            raise ValueError(f"The config is that of an {kind}, but the tensors are another VAE's.")
        if is_video:
            return VideoArchitecture.of(self._video_config() | dict(self.config), self._half)
        return ImageArchitecture.of(self._image_config() | dict(self.config), self._half)

    def _image_config(self) -> dict[str, Any]:
        latent_channels, image_channels = self._end_channels(4)
        is_decoder = self._half == "decoder"
        names = ["block_out_channels", *["decoder_block_out_channels"] * is_decoder]
        blocks = max(self._count(rf"{self._blocks}\.\d+\.resnets\.(\d+)\."), 1)
        has_quant_conv = any(name.startswith(BESIDE_HALVES) for name in self._stored)
        return {
            "block_out_channels": () if self.config.keys() & names else self._nested_widths(),
            "latent_channels": latent_channels,
            "layers_per_block": blocks - is_decoder,
            "in_channels": image_channels,
            "out_channels": image_channels,
            "norm_num_groups": 32,
            "use_quant_conv": has_quant_conv,
            "use_post_quant_conv": has_quant_conv,
        }

    def _video_config(self) -> dict[str, Any]:
        latent_channels, image_channels = self._end_channels(5)
        if blocks := self._count(rf"{self._blocks}\.\d+\.resnets\.(\d+)\."):
            widths = self._nested_widths()
            is_residual = self._half == "encoder" or bool(
                self._count(r"up_blocks\.(\d+)\.upsampler\.")
            )
        else:
            (blocks, widths), is_residual = self._flat_levels(), False
        base = max(math.gcd(*widths), 1)
        return {
            "base_dim": base,
            "dim_mult": [width // base for width in widths],
            "z_dim": latent_channels,
            "num_res_blocks": blocks - (self._half == "decoder"),
            "temperal_downsample": [level >= len(widths) - 3 for level in range(len(widths) - 1)],
            "is_residual": is_residual,
            "input_channels": image_channels,
            "patch_size": 2 if is_residual and image_channels == _PATCHED_CHANNELS else 1,
        }

    def _end_channels(self, axes: int) -> tuple[int, int]:
        """Return those of the latents and of the images."""
        taken = self._shape("conv_in.weight", axes)[1]
        given = self._shape("conv_out.weight", axes)[0]
        return (taken, given) if self._half == "decoder" else (max(given // 2, 1), taken)

    def _nested_widths(self) -> list[int]:
        """Return them from the largest image to the smallest."""
        resamplers = self._count(rf"{self._blocks}\.(\d+)\.(?:up|down)sampler")
        levels = self._checked(max(self._count(rf"{self._blocks}\.(\d+)\."), resamplers + 1))
        widths = [
            self._width(f"{self._blocks}.{level}.resnets", 0, None) for level in range(levels)
        ]
        return widths[::-1] if self._half == "decoder" else widths

    def _flat_levels(self) -> tuple[int, list[int]]:
        """Return the blocks in a level and the widths, for a list of blocks and resamplers."""
        resamplers = numbers_in(self._stored, r"down_blocks\.(\d+)\.resample")
        blocks = min(resamplers, default=self._count(r"down_blocks\.(\d+)\."))
        firsts = (level * (blocks + 1) for level in range(self._checked(len(resamplers) + 1)))
        return blocks, [self._width(self._blocks, first, first + blocks) for first in firsts]

    def _checked(self, levels: int) -> int:
        if levels > MAX_LEVELS:
            raise ValueError(
                f"The checkpoint has {levels} {self._blocks}, but may have {MAX_LEVELS}."
            )
        return levels

    def _count(self, pattern: str) -> int:
        return max(numbers_in(self._stored, pattern), default=-1) + 1

    def _width(self, blocks: str, first: int, end: int | None) -> int:
        """Take a vote among some blocks, so that an error names only the tensor that is wrong."""
        pattern = re.compile(rf"{re.escape(blocks)}\.(\d+)\.(conv|norm2)")
        sizes = [
            shape[0]
            for name, shape in self._stored.items()
            if shape
            and (found := pattern.match(name))
            and first <= int(found[1]) < (end or math.inf)
        ]
        return statistics.mode(sizes or self._shape(f"{blocks}.{first}.conv1.bias", 1))

    def _check(self) -> None:
        architecture = self.architecture
        expected = architecture.network.tensors
        for name, shape in expected.items():
            self.require(name, shape)
        unused = "bn.", "post_quant_conv." if architecture.is_encoder else "quant_conv."
        for name, key in self._keys.items():
            if name not in expected and not name.startswith(unused):
                raise ValueError(
                    f"Unknown architecture: the {self._half} has no place for the tensor {key}."
                )
        if isinstance(architecture, ImageArchitecture):
            widths, groups = architecture.widths, architecture.groups
            if any(width % groups for width in widths):
                raise ValueError(f"norm_num_groups={groups} must divide the widths {widths}.")
