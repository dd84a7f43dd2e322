"""NumPy's standard normal numbers for the stacks of W and of H's transpose, drawn on the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from ..._linalg import Stack
from ..._linalg.factors import REALS
from ..._runtime import Array, DType, Kernel, current_device
from ..._runtime.signature import c_name

_DRAW_NORMALS = Kernel("nmf/draw_normals.cu", "draw_normals", REALS)

#: The host draws fewer numbers sooner.
LEAST_DEVICE_DRAWS = 2**15
#: W, the transpose of H, and each generator's new state and last number.
_Drawn = tuple[Array, Array, Array, Array]


@dataclass(frozen=True)
class Draw:
    """The numbers of a single fit: first for H, then for W."""

    n_rows: int
    n_columns: int
    rank: int

    @property
    def count(self) -> int:
        return (self.n_rows + self.n_columns) * self.rank

    @property
    def is_large(self) -> bool:
        return self.count >= LEAST_DEVICE_DRAWS

    def suits_device(self, random: RandomState) -> bool:
        """The kernel continues only a Mersenne Twister that has no normal number left over."""
        if not self.is_large:
            return False
        state = random.get_state(legacy=False)
        return state["bit_generator"] == "MT19937" and not state["has_gauss"]


class Normals:
    """Makes a single fit's draws. One may be begun early, so that it overlaps the upload of X."""

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype
        self._begun: dict[tuple[bytes, Draw], _Drawn] = {}

    def begin(self, random: RandomState, draw: Draw) -> None:
        """This does not advance `random`, because X may yet be refused."""
        self._begun[_words(random).tobytes(), draw] = self._launch(random, draw)

    def take(self, random: RandomState, draw: Draw) -> tuple[Array, Array]:
        """Leave `random` as its own draws would have."""
        begun = self._begun.pop((_words(random).tobytes(), draw), None)
        W, Ht, generators, spares = begun or self._launch(random, draw)
        (words,), (spare,) = map(current_device().download, (generators, spares))
        has_spare = draw.count % 2
        key, position = words[:-1], int(words[-1])
        random.set_state(("MT19937", key, position, has_spare, has_spare * float(spare)))
        return W, Ht

    def _launch(self, random: RandomState, draw: Draw) -> _Drawn:
        sides = draw.n_rows, draw.n_columns
        return _draw(_words(random)[None], *sides, Stack(draw.rank), self._dtype)


def normals_for_seeds(
    seeds: Sequence[int], n_rows: int, n_columns: int, stack: Stack, dtype: DType
) -> tuple[Array, Array]:
    random, generators = RandomState(0), []
    for seed in seeds:
        random.seed(seed)
        generators.append(_words(random))
    return _draw(np.array(generators), n_rows, n_columns, stack, dtype)[:2]


def _words(random: RandomState) -> NDArray[Any]:
    state = random.get_state(legacy=False)["state"]
    return np.append(state["key"], np.uint32(state["pos"]))


def _draw(words: NDArray[Any], n_rows: int, n_columns: int, stack: Stack, dtype: DType) -> _Drawn:
    device = current_device()
    W, Ht = (device.zeros((side, stack.width), dtype) for side in (n_rows, n_columns))
    generators, spares = device.upload(words, np.uint32), device.empty(len(words), np.float64)
    _DRAW_NORMALS[c_name(dtype)](
        len(words), 256, generators, spares, W, Ht, n_rows, n_columns, stack.rank, stack.pitch
    )
    return W, Ht, generators, spares
