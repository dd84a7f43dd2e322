"""A stable radix sort of short integer keys."""

from typing import NamedTuple

import numpy as np

from .._runtime import Array, Kernel, ceil_div, current_device

_COUNT = Kernel("linalg/count_digits.cu", "count_digits")
_SCATTER = Kernel("linalg/scatter_digits.cu", "scatter_digits")

DIGIT_BITS = 9
_THREADS = 2**DIGIT_BITS
_WARPS = _THREADS // 32
#: A warp takes its items this many at a time.
_BATCH = 128
#: Each block counts this many keys in less time than another launch takes.
_SHORT = 2**16


class _Pass(NamedTuple):
    items: int
    per_warp: int
    shift: int


def sort_order(keys: Array, bits: int, values: Array | None = None) -> Array:
    """Return `values`, or else positions, in the order of int32 keys that have this many bits.

    Both arguments are overwritten.
    """
    device, count = current_device(), len(keys)
    per_warp = _BATCH * max(ceil_div(count, _BATCH * _WARPS * device.limits.multiprocessors), 1)
    blocks = ceil_div(count, per_warp * _WARPS)
    counts = device.empty((blocks, _THREADS), np.int32) if count > _SHORT else None
    new_keys, new_values = device.empty(count, np.int32), None
    for shift in range(0, max(bits, 1), DIGIT_BITS):
        step = _Pass(count, per_warp, shift)
        if counts is not None:
            _COUNT(blocks, _THREADS, keys, counts, step)
        result = device.empty(count, np.int32) if new_values is None else new_values
        _SCATTER(blocks, _THREADS, keys, values, counts, new_keys, result, step)
        keys, new_keys, values, new_values = new_keys, keys, result, values
    return result
