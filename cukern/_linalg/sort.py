"""A stable sort of short integer keys."""

import functools

from .._runtime import Array, Bound, Call, Device, Kernel, ceil_div, power_of_two_above

_RANK = Kernel("linalg/rank_keys.cu", "rank_keys")
_COUNT = Kernel("linalg/count_digits.cu", "count_digits")
_SCATTER = Kernel("linalg/scatter_digits.cu", "scatter_digits")

#: Ranking is quadratic, but up to this many keys takes less time than a radix sort's launches.
_SHORT = 2**15
_RANK_THREADS, _RANK_SHARE = 1024, 255
_DIGIT_BITS = 9
_DIGITS = 2**_DIGIT_BITS


def sort_order(
    call: Call, keys: Array, bits: int, values: Array | None = None, *, room: Array | None = None
) -> Array:
    """Return `values`, or else positions, in the order of int32 keys of `bits` bits, up to 29.

    The keys may be overwritten. A short sort puts its result in `room`, which is as long, if given.
    """
    count, stream = len(keys), call.stream
    if count <= _SHORT:
        result = call.integers((count,))[0] if room is None else room
        _plan_ranking(call.device, power_of_two_above(count))(stream, keys, values, result, count)
        return result
    blocks, passes = _plan_passes(call.device, bits)
    counts, new_keys, result, spare = call.integers((blocks, _DIGITS), *[(count,)] * 3)
    for number, (tally, scatter) in enumerate(passes, start=1):
        tally(stream, keys, counts, count)
        scatter(
            stream, keys, values, counts, new_keys if number < len(passes) else None, result, count
        )
        keys, new_keys, values, result, spare = new_keys, keys, result, spare, result
    return spare


@functools.cache
def _plan_ranking(device: Device, capacity: int) -> Bound:
    return _RANK[()].bind(device, ceil_div(capacity, _RANK_SHARE), _RANK_THREADS)


@functools.cache
def _plan_passes(device: Device, bits: int) -> tuple[int, list[list[Bound]]]:
    blocks = device.limits.multiprocessors
    return blocks, [
        [kernel[()].bind(device, blocks, _DIGITS, shift) for kernel in (_COUNT, _SCATTER)]
        for shift in range(0, max(bits, 1), _DIGIT_BITS)
    ]
