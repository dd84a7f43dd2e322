"""NumPy's standard normal numbers for the stacks of W and of H's transpose, drawn on the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from ..._linalg import Operator, Stack
from ..._linalg.factors import REALS
from ..._runtime import Array, DType, Kernel, current_device
from ..._runtime.signature import c_name
from .blockwise import ShardedMatrix

_DRAW_NORMALS = Kernel("nmf/draw_normals.cu", "draw_normals", REALS)

#: The host draws fewer numbers sooner.
LEAST_DEVICE_DRAWS = 2**15


def suits_device(random: RandomState, count: int, matrix: Operator | ShardedMatrix) -> bool:
    """The kernel continues only a Mersenne Twister that has no normal number left over."""
    if count < LEAST_DEVICE_DRAWS or isinstance(matrix, ShardedMatrix):
        return False
    state = random.get_state(legacy=False)
    return state["bit_generator"] == "MT19937" and not state["has_gauss"]


def normals_for_seeds(
    seeds: Sequence[int], n_rows: int, n_columns: int, stack: Stack, dtype: DType
) -> tuple[Array, Array]:
    random, generators = RandomState(0), []
    for seed in seeds:
        random.seed(seed)
        generators.append(_words(random))
    return _draw(np.array(generators), n_rows, n_columns, stack, dtype)[:2]


def normals_from(
    random: RandomState, n_rows: int, n_columns: int, stack: Stack, dtype: DType
) -> tuple[Array, Array]:
    """Leave `random` as its own draws would have."""
    W, Ht, generators, spares = _draw(_words(random)[None], n_rows, n_columns, stack, dtype)
    (words,), (spare,) = map(current_device().download, (generators, spares))
    has_spare = (n_rows + n_columns) * stack.rank % 2
    random.set_state(("MT19937", words[:-1], int(words[-1]), has_spare, has_spare * float(spare)))
    return W, Ht


def _words(random: RandomState) -> NDArray[Any]:
    state = random.get_state(legacy=False)["state"]
    return np.append(state["key"], state["pos"])


def _draw(
    words: NDArray[Any], n_rows: int, n_columns: int, stack: Stack, dtype: DType
) -> tuple[Array, Array, Array, Array]:
    device = current_device()
    W, Ht = (device.zeros((side, stack.width), dtype) for side in (n_rows, n_columns))
    generators, spares = device.upload(words, np.uint32), device.empty(len(words), np.float64)
    _DRAW_NORMALS[c_name(dtype)](
        len(words), 256, generators, spares, W, Ht, n_rows, n_columns, stack.rank, stack.pitch
    )
    return W, Ht, generators, spares
