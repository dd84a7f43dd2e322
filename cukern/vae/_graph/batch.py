"""The size of the frames that a network works on at once."""

from typing import NamedTuple

from ..._runtime import DType, round_up
from .._network import Step


class Batch(NamedTuple):
    """The images or clips that run together, and how. The sides are those of the first step."""

    images: int
    height: int
    width: int
    dtype: DType
    padding_mode: str = "zeros"
    #: Whether more frames may follow the first.
    is_clip: bool = False

    def plane(self, step: Step) -> tuple[int, int]:
        return step.scaled(self.height), step.scaled(self.width)

    def pixels(self, step: Step) -> int:
        height, width = self.plane(step)
        return self.images * height * width


def padded(channels: int) -> int:
    return round_up(channels, 16)
