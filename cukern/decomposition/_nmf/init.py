"""The factors from which a fit starts. Random numbers are drawn as scikit-learn draws them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from ..._linalg import Stack, inner, map_columns, to_factor
from ..._runtime import Array, current_device
from ..._shards import each, total
from .blockwise import Tall, on_host, upload_for
from .data import Data
from .normals import Draw, normals_for_seeds
from .svd import randomized_svd, sketch_draw
from .units import start_unit

#: NNDSVD treats what is under this as zero.
_NEGLIGIBLE = 1e-6


def start(
    data: Data, stack: Stack, init: str | None, solver: str, seeds: Sequence[Any]
) -> tuple[Tall, Array]:
    """Return the stacks of W and of the transpose of H, with a member for each seed.

    Each kind of draw starts again from an integer seed. A batch's seeds are integers.
    """
    rank, sides = stack.rank, (data.matrix.n_rows, data.matrix.n_columns)
    if _is_random(init, *sides, rank):
        return _random(data, stack, seeds)
    if rank > min(sides):
        raise ValueError(
            f"init = '{init}' can only be used when n_components <= min(n_samples, n_features),"
            f" got n_components={rank} for X of shape {sides}."
        )
    unit = start_unit(data.mean, solver, init)
    if not stack.batched:
        return _from_svd(data, rank, init, unit, seeds[0])
    W, Ht = (current_device().empty((side, stack.width), data.matrix.dtype) for side in sides)
    for member, seed in enumerate(seeds):
        for single, stacked in zip(_from_svd(data, rank, init, unit, seed), (W, Ht), strict=True):
            assert isinstance(single, Array)
            stack.copy([0], [member], (single, stacked))
    return W, Ht


def first_draw(
    n_rows: int, n_columns: int, rank: int, init: str | None, seed: Any
) -> tuple[RandomState, Draw] | None:
    """Return what a single fit's `start` will draw on the device, and from which generator."""
    sizes = n_rows, n_columns, rank
    draw = Draw(*sizes) if _is_random(init, *sizes) else sketch_draw(*sizes)
    if draw and draw.is_large and draw.suits_device(random := check_random_state(seed)):
        return random, draw
    return None


def _is_random(init: str | None, n_rows: int, n_columns: int, rank: int) -> bool:
    return init == "random" or (init is None and rank > min(n_rows, n_columns))


def _from_svd(
    data: Data, rank: int, init: str | None, unit: float, seed: Any
) -> tuple[Tall, Array]:
    """`unit` is that of X, so the factors' is its root."""
    mean, least = data.mean / math.sqrt(unit), _NEGLIGIBLE * math.sqrt(unit)
    fill = mean if init in (None, "nndsvda") else 0.0
    W, Ht = _nndsvd(data, rank, least, fill, check_random_state(seed))
    if init != "nndsvdar":
        return W, Ht
    random, scale = check_random_state(seed), mean / 100
    host_w, host_ht = (on_host(factor)[:, :rank] for factor in (W, Ht))
    for factor in host_w, host_ht.T:
        zeros = factor == 0
        factor[zeros] = scale * np.abs(random.standard_normal(np.count_nonzero(zeros)))
    return each(map_columns, upload_for(data.matrix, host_w)), to_factor(host_ht, Ht.dtype)


def _random(data: Data, stack: Stack, seeds: Sequence[Any]) -> tuple[Tall, Array]:
    matrix, rank = data.matrix, stack.rank
    draw, random = Draw(matrix.n_rows, matrix.n_columns, rank), check_random_state(seeds[0])
    W: Tall
    if stack.batched:
        W, Ht = normals_for_seeds(seeds, matrix.n_rows, matrix.n_columns, stack, matrix.dtype)
    elif data.normals and draw.suits_device(random):
        W, Ht = data.normals.take(random, draw)
    else:
        Ht = current_device().upload(
            random.standard_normal((rank, matrix.n_columns)).T, matrix.dtype
        )
        W = upload_for(matrix, random.standard_normal((matrix.n_rows, rank)))
    fold = partial(stack.select, scales=math.sqrt(data.mean / rank) * np.array([[1], [-1]]))
    return each(fold, W), fold(Ht)


def _nndsvd(
    data: Data, rank: int, least: float, fill: float, random: RandomState
) -> tuple[Tall, Array]:
    """Boutsidis and Gallopoulos's start: each singular pair's heavier sign, or all of the first."""
    u, values, v = randomized_svd(data.matrix, rank, random, data.normals)
    values = values / (data.observed_share or 1)  # Missing values have counted as zeros.
    lengths = np.sqrt([total(_signed_squares, factor, rank) for factor in (u, v)])
    lengths[:, :, 0] = 1
    masses = lengths[0] * lengths[1]
    kept = np.array([masses[0] > masses[1], masses[0] <= masses[1]])
    kept[:, 0] = True
    weights = np.sqrt(values * masses) * kept * [[1], [-1]]

    def part(factor: Tall, length: NDArray[Any]) -> Any:
        scales = weights / np.where(length > 0, length, 1)
        changes: dict[str, Any] = {
            "dtype": data.matrix.dtype,
            "scales": scales,
            "least": least,
            "fill": fill,
        }
        return each(partial(map_columns, **changes), factor, rank)

    return part(u, lengths[0]), part(v, lengths[1])


def _signed_squares(factor: Array, rank: int) -> NDArray[Any]:
    """Return the squared lengths of each column's positive part, and of its negative part."""
    parts = (map_columns(factor, scales=np.array(sign), least=0) for sign in (1, -1))
    return np.array([inner(part, part).diagonal()[:rank] for part in parts])
