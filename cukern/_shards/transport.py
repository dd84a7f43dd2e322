"""Sends calls and results between processes. Device arrays in them go by value.

Dask's time grows with the bytes, so large arrays travel in the shortest form that loses nothing.
"""

import io
import math
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._runtime import FLOAT32, FLOAT64, Array, current_device

_LEAST_SHORTENED = 4096


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Array):
            return NotImplemented
        values = current_device().download(value)
        if values.size >= _LEAST_SHORTENED and values.dtype == np.uint64:
            return _upload_digits, (values.shape, list(map(_without_zeros, np.atleast_2d(values))))
        if values.size >= _LEAST_SHORTENED and values.dtype == FLOAT64:
            with np.errstate(over="ignore", under="ignore"):
                narrow = values.astype(FLOAT32)
            values = narrow if (narrow == values).all() else values
        return _upload, (values, value.dtype)


def _without_zeros(limb: NDArray[Any]) -> tuple[Any, NDArray[Any]]:
    """Return some places in a limb of fixed-point sums, and their digits. All others are zero."""
    limb = limb.ravel()
    places = np.flatnonzero(limb) if 3 * np.count_nonzero(limb) < limb.size else slice(None)
    return places, limb[places]


def _upload_digits(shape: tuple[int, ...], limbs: list[tuple[Any, NDArray[Any]]]) -> Array:
    device = current_device()
    array = device.empty((len(limbs), math.prod(shape) // len(limbs)), np.uint64)
    for index, (places, digits) in enumerate(limbs):
        limb = digits
        if len(digits) < array.shape[1]:
            limb = np.zeros(array.shape[1], np.uint64)
            limb[places] = digits
        device.write(array[index : index + 1], limb[None])
    return array.reshape(*shape)


def _upload(values: NDArray[Any], dtype: np.dtype[Any]) -> Array:
    return current_device().upload(values, dtype)


def pack(value: Any) -> bytes:
    """The result loads with `pickle.loads`, onto whichever device is current there."""
    _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()
