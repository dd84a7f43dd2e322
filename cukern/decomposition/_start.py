"""The factors from which a fit starts. Random numbers are drawn as scikit-learn draws them."""

import math
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from .._linalg import inner, map_columns, randomized_svd, to_factor
from .._runtime import Array, current_device
from ._data import Data

#: NNDSVD treats what is under this as zero.
_NEGLIGIBLE = 1e-6


def start(data: Data, rank: int, init: str | None, seed: Any) -> tuple[Array, Array]:
    """Return W and the transpose of H. An integer `seed` starts afresh for each kind of draw."""
    fits = rank <= min(data.matrix.n_rows, data.matrix.depth)
    if init == "random" or (init is None and not fits):
        return _random(data, rank, check_random_state(seed))
    if not fits:
        raise ValueError(
            f"init = '{init}' can only be used when n_components <= min(n_samples, n_features),"
            f" got n_components={rank} for X of shape {data.matrix.n_rows, data.matrix.depth}."
        )
    fill = data.mean() if init in (None, "nndsvda") else 0.0
    W, Ht = _nndsvd(data, rank, fill, check_random_state(seed))
    if init != "nndsvdar":
        return W, Ht
    random, scale = check_random_state(seed), data.mean() / 100
    on_host = current_device().download(W)[:, :rank], current_device().download(Ht)[:, :rank]
    for factor in on_host[0], on_host[1].T:
        zeros = factor == 0
        factor[zeros] = scale * np.abs(random.standard_normal(np.count_nonzero(zeros)))
    return to_factor(on_host[0], W.dtype), to_factor(on_host[1], W.dtype)


def _random(data: Data, rank: int, random: RandomState) -> tuple[Array, Array]:
    scale = math.sqrt(data.mean() / rank)

    def folded(draws: NDArray[Any]) -> Array:
        uploaded = current_device().upload(draws, data.matrix.dtype)
        return map_columns(uploaded, scales=np.array([[scale], [-scale]]))

    Ht = folded(random.standard_normal((rank, data.matrix.depth)).T)
    return folded(random.standard_normal((data.matrix.n_rows, rank))), Ht


def _nndsvd(data: Data, rank: int, fill: float, random: RandomState) -> tuple[Array, Array]:
    """Boutsidis and Gallopoulos's start: each singular pair's heavier sign, or all of the first."""
    u, values, v = randomized_svd(data.matrix, rank, random)
    lengths = np.array([_signed_lengths(factor, rank) for factor in (u, v)])
    lengths[:, :, 0] = 1
    masses = lengths[0] * lengths[1]
    kept = np.array([masses[0] > masses[1], masses[0] <= masses[1]])
    kept[:, 0] = True
    weights = np.sqrt(values * masses) * kept * [[1], [-1]]

    def part(factor: Array, length: NDArray[Any]) -> Array:
        scales = weights / np.where(length > 0, length, 1)
        dtype = data.matrix.dtype
        return map_columns(factor, rank, dtype=dtype, scales=scales, least=_NEGLIGIBLE, fill=fill)

    return part(u, lengths[0]), part(v, lengths[1])


def _signed_lengths(factor: Array, rank: int) -> NDArray[Any]:
    """Return the lengths of each column's positive part, and of its negative part."""
    parts = (map_columns(factor, scales=np.array(sign), least=0) for sign in (1, -1))
    return np.sqrt([inner(part, part).diagonal()[:rank] for part in parts])
