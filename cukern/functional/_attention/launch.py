"""Sizes the launches of attention."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

from ..._layers.checks import check_axes
from ..._layers.elements import (
    HALVES,
    MAX_TRUNCATED_TERMS,
    PACKED,
    THREADS,
    TILE_REALS,
    UNIT_BYTES,
    count_units,
    shuffled_run,
)
from ..._runtime import (
    Array,
    Call,
    Device,
    DType,
    Kernel,
    Limits,
    Shape,
    cached_plan,
    ceil_div,
    round_up,
)
from ..._runtime.signature import c_name
from .._packing import Packing

#: The widths of a panel of values, for sums that run on and for sums kept apart by tile of keys.
_WIDTHS = {False: (64, 128, 256), True: (64, 128)}
_NARROW_WIDTHS = (64, 128)

_PACK_HEADS = Kernel("functional/attention/pack_heads.cu", "pack_heads", TILE_REALS)
_ATTENTION = Kernel(
    "functional/attention/attention.cu",
    "attention",
    [
        (real, width, int(apart))
        for real in TILE_REALS
        for apart, widths in _WIDTHS.items()
        for width in widths
        if apart or real != "float"
    ],
)
_NARROW = Kernel(
    "functional/attention/narrow_attention.cu", "narrow_attention", product(HALVES, _NARROW_WIDTHS)
)
_PLAIN = Kernel("functional/attention/attention_float64.cu", "attention_float64")

_TOKENS = 128
_MAX_SLOTS, _MIN_KEY_SLOTS = 8, 4
_BARRIER_BYTES = 384
#: Heads are packed as many at a time as fit in this, and at least one.
_SCRATCH_BYTES = 256 << 20

Run = Callable[[Call, Array, Array, Array, Array], None]


@dataclass(frozen=True)
class Heads:
    first: int
    count: int
    scale: float
    queries: int
    keys: int
    depth: int
    value_depth: int


@dataclass(frozen=True)
class Slots:
    for_queries: int
    for_keys: int
    nbytes: int


@cached_plan
def plan_attention(
    device: Device, query: Shape, key: Shape, value: Shape, dtype: DType, scale: float | None
) -> tuple[Shape, Run]:
    """Return the result's shape, and ``run(call, query, key, value, result)``."""
    for name, shape in {"query": query, "key": key, "value": value}.items():
        if len(shape) < 2:
            raise ValueError(f"{name} must have the axes (..., tokens, width), got shape {shape}.")
        check_axes(shape[-2:], name)
    if key[:-2] != query[:-2] or key[-1] != query[-1]:
        raise ValueError(f"key must have query's shape {query} but for its tokens, got {key}.")
    if value[:-1] != key[:-1]:
        raise ValueError(f"value must have key's shape {key} but for its width, got {value}.")
    scale = max(query[-1], 1) ** -0.5 if scale is None else scale
    heads = Heads(0, math.prod(query[:-2]), scale, query[-2], key[-2], query[-1], value[-1])
    shape = *query[:-1], value[-1]
    if 0 in shape:
        return shape, lambda *arguments: None
    if dtype.itemsize == 8:
        return shape, _plain(device, heads)
    if width := narrow_width(heads, dtype, device.limits):
        return shape, _narrow(device, heads, dtype, width)
    return shape, _tiled(device, heads, dtype)


def narrow_width(heads: Heads, dtype: DType, limits: Limits) -> int | None:
    """Return the width at which narrow_attention.cu takes these heads, if it can."""
    depths = heads.depth, heads.value_depth
    if (
        dtype.itemsize > 2
        or any(d % 8 for d in depths)
        or not 0 < heads.keys <= MAX_TRUNCATED_TERMS
    ):
        return None
    widths = _NARROW_WIDTHS[: None if limits.has_setmaxnreg else -1]
    return next((width for width in widths if width >= max(depths)), None)


def narrow_slots(width: int, limits: Limits) -> Slots:
    slot_bytes = 2 * width * _TOKENS
    slots = min((limits.shared_bytes - _BARRIER_BYTES) // slot_bytes, _MAX_SLOTS)
    return Slots(0, slots, slots * slot_bytes)


def _narrow(device: Device, heads: Heads, dtype: DType, width: int) -> Run:
    slots = narrow_slots(width, device.limits)
    blocks = min(heads.count * ceil_div(heads.queries, _TOKENS), device.limits.multiprocessors)
    launch = _NARROW[c_name(dtype), width].bind(
        device, blocks, 3 * 128, heads, slots.for_keys, shared=slots.nbytes
    )
    return lambda call, *arrays: launch(call.stream, *arrays)


def _plain(device: Device, heads: Heads) -> Run:
    blocks = heads.count * ceil_div(heads.queries, 32) * ceil_div(heads.value_depth, 128)
    launch = _PLAIN[()].bind(device, blocks, 128, heads)
    return lambda call, *arrays: launch(call.stream, *arrays)


def _tiled(device: Device, heads: Heads, dtype: DType) -> Run:
    limits = device.limits
    apart = dtype.itemsize == 4 or heads.keys > MAX_TRUNCATED_TERMS
    width = choose_width(heads.value_depth, apart, limits)
    slots = choose_slots(heads.depth, width, dtype, limits)
    head_size = sum(packing.size for packing in _packings(replace(heads, count=1), width, dtype))
    batches = ceil_div(heads.count, max(_SCRATCH_BYTES // (head_size * PACKED.itemsize), 1))
    most = ceil_div(heads.count, batches)

    launches = []
    for first in range(0, heads.count, most):
        batch = replace(heads, first=first, count=min(most, heads.count - first))
        queries, keys, values = _packings(batch, width, dtype)
        blocks = limits.blocks(max(queries.items, keys.items, values.items), THREADS)
        pack = _PACK_HEADS[c_name(dtype)].bind(
            device, blocks, THREADS, first, queries, keys, values
        )
        blocks = min(batch.count * queries.panels * values.panels, limits.multiprocessors)
        kernel = _ATTENTION[c_name(dtype), width, int(apart)]
        launches.append(
            (pack, kernel.bind(device, blocks, 3 * 128, batch, slots, shared=slots.nbytes))
        )

    def run(call: Call, query: Array, key: Array, value: Array, output: Array) -> None:
        packed = call.scratch((most * head_size,), PACKED)
        for pack, attend in launches:
            pack(call.stream, query, key, value, packed)
            attend(call.stream, packed, output)

    return run


def choose_width(value_depth: int, apart: bool, limits: Limits) -> int:
    """Return the narrowest panel that takes the values in the fewest parts."""
    widths = _WIDTHS[apart][: None if limits.has_setmaxnreg else -1]
    fitting = [width for width in widths if _room(width, limits) >= 2 + _MIN_KEY_SLOTS]
    return min(fitting, key=lambda width: ceil_div(value_depth, width))


def choose_slots(depth: int, width: int, dtype: DType, limits: Limits) -> Slots:
    """Keep a tile of queries in shared memory if that leaves room for the keys."""
    room = _room(width, limits)
    chunks = ceil_div(count_units(max(depth, 1), dtype), _chunk_units(width))
    if chunks <= min(_MAX_SLOTS, room - _MIN_KEY_SLOTS):
        for_queries = max(chunks, min(2 * chunks, _MAX_SLOTS, room - _MAX_SLOTS))
    else:
        for_queries = min(room // 2, _MAX_SLOTS, chunks - 1)
    for_keys = min(room - for_queries, _MAX_SLOTS)
    return Slots(for_queries, for_keys, (for_queries + for_keys) * _slot_bytes(width))


def _chunk_units(width: int) -> int:
    return 2 if width == 64 else 4


def _slot_bytes(width: int) -> int:
    return _chunk_units(width) * UNIT_BYTES * _TOKENS


def _room(width: int, limits: Limits) -> int:
    return (limits.shared_bytes - _BARRIER_BYTES) // _slot_bytes(width)


def _packings(heads: Heads, width: int, dtype: DType) -> tuple[Packing, Packing, Packing]:
    queries = Packing(
        matrices=heads.count,
        rows=heads.queries,
        row_step=heads.depth,
        depth=heads.depth,
        depth_step=1,
        width=_TOKENS,
        units=count_units(max(heads.depth, 1), dtype),
    )
    transposed_values = Packing(
        matrices=heads.count,
        rows=heads.value_depth,
        row_step=1,
        depth=heads.keys,
        depth_step=heads.value_depth,
        width=width,
        units=count_units(round_up(heads.keys, _TOKENS), dtype),
        run=shuffled_run(width, dtype),
    )
    return queries, replace(queries, rows=heads.keys), transposed_values
