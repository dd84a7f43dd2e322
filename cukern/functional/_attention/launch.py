"""Sizes the launches of attention."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

from ..._layers.checks import check_axes
from ..._layers.elements import (
    HALVES,
    ITEMSIZES,
    K_CHUNK_BYTES,
    LINE_CHUNKS,
    MAX_TRUNCATED_TERMS,
    PACKED,
    THREADS,
    TILE_REALS,
    count_k_chunks,
    output_vector,
)
from ..._layers.panels import Panels, scale_bytes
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

#: The widths of a panel of values. The last needs all the registers: it cannot be segmented, or
#: float32.
_WIDTHS = (64, 128, 256)
_NARROW_WIDTHS = (64, 128)


def _count_producers(width: int, limits: Limits) -> int:
    return int(limits.has_setmaxnreg or width < _WIDTHS[-1])


def _most_shared_bytes(
    limits: Limits, real: str, width: int, segmented: int, producers: int
) -> int | None:
    itemsize = ITEMSIZES[real]
    if producers != _count_producers(width, limits):
        return None
    if choose_width(width, itemsize, bool(segmented), limits) != width:
        return None
    stages = min(_stages_that_fit(width, itemsize, limits), 2 * _MAX_STAGES)
    return stages * _stage_bytes(width, itemsize)


def _narrow_shared_bytes(limits: Limits, real: str, width: int) -> int | None:
    return narrow_stages(width, limits).nbytes if width in _narrow_widths(limits) else None


_PACK_HEADS = Kernel("functional/attention/pack_heads.cu", "pack_heads", TILE_REALS)
_ATTENTION = Kernel(
    "functional/attention/attention.cu",
    "attention",
    [
        *((real, width, 0, 1) for real in HALVES for width in _WIDTHS),
        *((real, _WIDTHS[-1], 0, 0) for real in HALVES),
        *((real, width, int(real in HALVES), 1) for real in TILE_REALS for width in _WIDTHS[:-1]),
    ],
    shared=_most_shared_bytes,
)
_NARROW = Kernel(
    "functional/attention/narrow_attention.cu",
    "narrow_attention",
    product(HALVES, _NARROW_WIDTHS),
    hot=True,
    shared=_narrow_shared_bytes,
)
_PLAIN = Kernel("functional/attention/attention_float64.cu", "attention_float64")

_TOKENS = 128
_MAX_STAGES = 8
#: By the size of a value. A float32 stage is released at once, and takes longer to multiply.
_MIN_KEY_STAGES = {2: 4, 4: 2}
#: How early consumers without a producer start a step's copies. A pipeline needs one stage more.
_STEPS_AHEAD = 2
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
    head_dim: int
    value_dim: int


@dataclass(frozen=True)
class Stages:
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
    dims = heads.head_dim, heads.value_dim
    if dtype.itemsize > 2 or any(d % 8 for d in dims) or not 0 < heads.keys <= MAX_TRUNCATED_TERMS:
        return None
    return next((width for width in _narrow_widths(limits) if width >= max(dims)), None)


def _narrow_widths(limits: Limits) -> tuple[int, ...]:
    return _NARROW_WIDTHS[: None if limits.has_setmaxnreg else -1]


def narrow_stages(width: int, limits: Limits) -> Stages:
    stage_bytes = 2 * width * _TOKENS
    stages = min((limits.shared_bytes - _BARRIER_BYTES) // stage_bytes, _MAX_STAGES)
    return Stages(0, stages, stages * stage_bytes)


def _narrow(device: Device, heads: Heads, dtype: DType, width: int) -> Run:
    stages = narrow_stages(width, device.limits)
    blocks = min(heads.count * ceil_div(heads.queries, _TOKENS), device.limits.multiprocessors)
    launch = _NARROW[c_name(dtype), width].bind(device, blocks, 3 * 128, heads, stages.for_keys)
    return lambda call, *arrays: launch(call.stream, *arrays)


def _plain(device: Device, heads: Heads) -> Run:
    blocks = heads.count * ceil_div(heads.queries, 32) * ceil_div(heads.value_dim, 128)
    launch = _PLAIN[()].bind(device, blocks, 128, heads)
    return lambda call, *arrays: launch(call.stream, *arrays)


def _tiled(device: Device, heads: Heads, dtype: DType) -> Run:
    limits = device.limits
    segmented = dtype.itemsize == 2 and heads.keys > MAX_TRUNCATED_TERMS
    width = choose_width(heads.value_dim, dtype.itemsize, segmented, limits)
    stages = choose_stages(heads.head_dim, width, dtype, limits)
    head_size = sum(each.size for each in _panels(replace(heads, count=1), width, dtype))
    batches = ceil_div(heads.count, max(_SCRATCH_BYTES // (head_size * PACKED.itemsize), 1))
    most = ceil_div(heads.count, batches)

    launches = []
    for first in range(0, heads.count, most):
        batch = replace(heads, first=first, count=min(most, heads.count - first))
        queries, keys, values = _packings(batch, width, dtype)
        blocks = max(each.blocks(limits) for each in _panels(batch, width, dtype))
        pack = _PACK_HEADS[c_name(dtype)].bind(
            device, blocks, THREADS, first, queries, keys, values
        )
        blocks = min(batch.count * queries.panels * values.panels, limits.multiprocessors)
        producers = _count_producers(width, limits)
        kernel = _ATTENTION[c_name(dtype), width, int(segmented), producers]
        threads = (2 + producers) * 128
        launches.append(
            (pack, kernel.bind(device, blocks, threads, batch, stages, shared=stages.nbytes))
        )

    def run(call: Call, query: Array, key: Array, value: Array, output: Array) -> None:
        packed = call.scratch((most * head_size,), PACKED)
        for pack, attend in launches:
            pack(call.stream, query, key, value, packed)
            attend(call.stream, packed, output)

    return run


def choose_width(value_dim: int, itemsize: int, segmented: bool, limits: Limits) -> int:
    """Return the narrowest panel that covers the values in the fewest panels."""
    count = len(_WIDTHS) - (segmented or itemsize == 4)
    least = _MIN_KEY_STAGES[itemsize] * 3 // 2
    fitting = [
        each for each in _WIDTHS[:count] if _stages_that_fit(each, itemsize, limits) >= least
    ]
    return min(fitting, key=lambda width: ceil_div(value_dim, width))


def choose_stages(head_dim: int, width: int, dtype: DType, limits: Limits) -> Stages:
    """Keep a tile of queries in shared memory if that leaves room for the keys."""
    itemsize = dtype.itemsize
    fitting = _stages_that_fit(width, itemsize, limits)
    k_tiles = ceil_div(_head_chunks(head_dim, dtype), _stage_chunks(width, itemsize))
    least = _MIN_KEY_STAGES[itemsize] if _count_producers(width, limits) else _STEPS_AHEAD + 1
    if k_tiles <= min(_MAX_STAGES, fitting - least):
        for_queries = max(k_tiles, min(2 * k_tiles, _MAX_STAGES, fitting - _MAX_STAGES))
    else:
        for_queries = min(fitting // 2, _MAX_STAGES, k_tiles - 1)
    for_keys = min(fitting - for_queries, _MAX_STAGES)
    return Stages(for_queries, for_keys, (for_queries + for_keys) * _stage_bytes(width, itemsize))


def _head_chunks(head_dim: int, dtype: DType) -> int:
    unit = LINE_CHUNKS if dtype.itemsize == 4 else 1
    return round_up(count_k_chunks(max(head_dim, 1), dtype), unit)


def _stage_chunks(width: int, itemsize: int) -> int:
    return 2 if width == 64 and itemsize == 2 else LINE_CHUNKS


def _stage_bytes(width: int, itemsize: int) -> int:
    return _stage_chunks(width, itemsize) * K_CHUNK_BYTES * _TOKENS + scale_bytes(_TOKENS, itemsize)


def _stages_that_fit(width: int, itemsize: int, limits: Limits) -> int:
    return (limits.shared_bytes - _BARRIER_BYTES) // _stage_bytes(width, itemsize)


def _panels(heads: Heads, width: int, dtype: DType) -> list[Panels]:
    """The queries are only copied, as 16-bit values are."""
    queries, *others = _packings(heads, width, dtype)
    return [queries.packed(2), *(each.packed(dtype.itemsize) for each in others)]


def _packings(heads: Heads, width: int, dtype: DType) -> tuple[Packing, Packing, Packing]:
    queries = Packing(
        matrices=heads.count,
        matrix_stride=heads.queries * heads.head_dim,
        rows=heads.queries,
        row_stride=heads.head_dim,
        k_size=heads.head_dim,
        k_stride=1,
        width=_TOKENS,
        k_chunks=_head_chunks(heads.head_dim, dtype),
    )
    transposed_values = Packing(
        matrices=heads.count,
        matrix_stride=heads.keys * heads.value_dim,
        rows=heads.value_dim,
        row_stride=1,
        k_size=heads.keys,
        k_stride=heads.value_dim,
        width=width,
        k_chunks=count_k_chunks(round_up(heads.keys, _TOKENS), dtype),
        vector_length=output_vector(width, dtype),
    )
    keys = replace(queries, rows=heads.keys, matrix_stride=heads.keys * heads.head_dim)
    return queries, keys, transposed_values
