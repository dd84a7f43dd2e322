"""A stable radix sort of short integer keys."""

import functools

from .._runtime import Array, Bound, Call, Device, Kernel

_COUNT = Kernel("linalg/count_digits.cu", "count_digits")
_SCATTER = Kernel("linalg/scatter_digits.cu", "scatter_digits")

_DIGIT_BITS = 9
_THREADS = 2**_DIGIT_BITS
_LEAST_SHARE = 2 * _THREADS
#: Each block counts this many keys in less time than another launch takes.
_SHORT = 2**16


def capacity_for(count: int) -> int:
    """Round up to a power of two, so that launches bound for one list serve many."""
    return 1 << max(count - 1, 0).bit_length()


def sort_order(call: Call, keys: Array, bits: int, values: Array | None = None) -> Array:
    """Return `values`, or else positions, in the order of int32 keys that have this many bits.

    The keys are overwritten.
    """
    count, stream = len(keys), call.stream
    blocks, passes = _plan_sort(call.device, capacity_for(count), bits)
    counts, new_keys, result, spare = call.integers((blocks, _THREADS), *[(count,)] * 3)
    for left, tally, scatter in passes:
        if tally:
            tally(stream, keys, counts, count)
        scatter(stream, keys, values, tally and counts, new_keys if left else None, result, count)
        keys, new_keys, values, result, spare = new_keys, keys, result, spare, result
    return spare


@functools.lru_cache(maxsize=256)
def _plan_sort(
    device: Device, capacity: int, bits: int
) -> tuple[int, list[tuple[bool, Bound | None, Bound]]]:
    """Return the blocks, and for each pass whether another follows, and its launches."""
    blocks = device.limits.blocks(capacity, _LEAST_SHARE, per_multiprocessor=1)

    def bind(kernel: Kernel, shift: int) -> Bound:
        return kernel[()].bind(device, blocks, _THREADS, shift)

    return blocks, [
        (
            shift + _DIGIT_BITS < bits,
            bind(_COUNT, shift) if capacity > _SHORT else None,
            bind(_SCATTER, shift),
        )
        for shift in range(0, max(bits, 1), _DIGIT_BITS)
    ]
