"""Sends calls and results between processes. Device arrays in them go by value."""

import io
import pickle
from typing import Any

from .._runtime import Array, current_device


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Array):
            return _upload, (current_device().download(value),)
        return NotImplemented


def _upload(values: Any) -> Array:
    return current_device().upload(values)


def pack(value: Any) -> bytes:
    """The result loads with `pickle.loads`, onto whichever device is current there."""
    _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()
