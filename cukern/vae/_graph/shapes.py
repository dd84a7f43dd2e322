"""Checks the shape of a network's input, and works out those of its results."""

from dataclasses import dataclass

from ..._layers.checks import MAX_AXIS
from ..._runtime import Shape
from .._architecture import Architecture


@dataclass(frozen=True)
class Shapes:
    """An input's shape, read as (images, channels, frames, height, width)."""

    architecture: Architecture
    images: int
    frames: int
    height: int
    width: int
    is_batched: bool = True

    @classmethod
    def of(cls, architecture: Architecture, shape: Shape) -> "Shapes":
        """The number of frames is left unchecked, since this may be only a piece of a clip."""
        name, channels = input_name(architecture), _input_channels(architecture)
        sides = "H, W" if architecture.is_encoder else "h, w"
        if architecture.is_video:
            is_known = len(shape) == 5 and shape[1] == channels
            wanted = f"(N, {channels}, T, {sides})"
        else:
            is_known = len(shape) in (3, 4) and shape[-3] == channels
            wanted = f"(N, {channels}, {sides}) or ({channels}, {sides})"
        if not is_known:
            source = (
                "Bytes go through from_uint8"
                if architecture.is_encoder
                else "A sampler's latents go through denormalize"
            )
            single = " One image has T = 1." * architecture.is_video
            raise ValueError(
                f"{name} must have shape {wanted}, got {shape}.{single} {source} first."
            )
        images, frames = shape[0] if len(shape) > 3 else 1, shape[2] if len(shape) > 4 else 1
        shapes = cls(architecture, images, frames, shape[-2], shape[-1], len(shape) > 3)
        shapes._check_sides()
        return shapes

    @property
    def full(self) -> Shape:
        return self.images, _input_channels(self.architecture), self.frames, self.height, self.width

    @property
    def image_pixels(self) -> int:
        zoom = 1 if self.architecture.is_encoder else self.architecture.magnification
        return zoom**2 * self.height * self.width

    def check_frames(self) -> None:
        period = self.architecture.period
        if self.architecture.is_encoder and self.frames and (surplus := (self.frames - 1) % period):
            fewer = self.frames - surplus
            raise ValueError(
                f"images must have 1 + {period}k frames, such as {fewer} or {fewer + period}, got"
                f" {self.frames}."
            )
        if self.ticks(self.frames) > MAX_AXIS:
            raise ValueError(
                f"A clip may have {MAX_AXIS:,} frames, got {self.ticks(self.frames):,}."
            )

    def ticks(self, taken: int) -> int:
        """Return the length of the clip that this many frames of input stand for."""
        if self.architecture.is_encoder or not taken:
            return taken
        return 1 + self.architecture.period * (taken - 1)

    def given(self, taken: int) -> int:
        """Return how many frames of results they make."""
        if self.architecture.is_encoder:
            return 1 + (taken - 1) // self.architecture.period
        return self.ticks(taken)

    def results(self, frames: int) -> list[Shape]:
        """Return their shapes, all with five axes."""
        architecture, zoom = self.architecture, self.architecture.magnification
        if architecture.is_encoder:
            area, plane = 1, (self.height // zoom, self.width // zoom)
        else:
            area, plane = architecture.patch**2, (self.height * zoom, self.width * zoom)
        return [
            (self.images, each.channels // area, frames, *plane) for each in architecture.outputs
        ]

    def as_given(self, shape: Shape) -> Shape:
        """Drop the axes of a result that the input lacks."""
        if self.architecture.is_video:
            return shape
        return (*shape[:2], *shape[3:])[not self.is_batched :]

    def _check_sides(self) -> None:
        architecture, name = self.architecture, input_name(self.architecture)
        if (pixels := self.image_pixels) > MAX_AXIS:
            raise ValueError(
                f"{name} gives images of {pixels:,} pixels, but the limit is {MAX_AXIS:,}."
            )
        if not architecture.is_encoder or not pixels:
            return
        sides = (self.height, self.width)
        least = architecture.magnification
        unit = architecture.side_multiple
        if min(sides) < least:
            raise ValueError(f"The sides of images must be at least {least}, got {sides}.")
        if any(side % unit for side in sides):
            cropped = tuple(side // unit * unit for side in sides)
            raise ValueError(
                f"The sides of images must be multiples of {unit}, such as {cropped}, got {sides}."
            )


def input_name(architecture: Architecture) -> str:
    return "images" if architecture.is_encoder else "z"


def _input_channels(architecture: Architecture) -> int:
    if architecture.is_encoder:
        return architecture.image_channels // architecture.patch**2
    return architecture.latent_channels
