"""Gives a matrix's rows to an algorithm as shards, wherever they are and however many."""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from .._runtime import INT32, DType, current_device
from .._runtime.interop import is_cupy, lend, to_device
from .blocks import Blocks
from .budget import BLOCK_BYTES, Footprint, block_rows, fit_whole, reserve, too_little
from .matrix import Matrix


def for_one_pass(
    matrix: Matrix,
    footprint: Footprint,
    max_memory: float | None,
    *,
    unit_length: bool = False,
    result_bytes: int = 0,
) -> Blocks:
    """Take the rows in blocks, unless they make only one."""
    size = block_rows(matrix, footprint, max_memory, result_bytes=result_bytes)
    if size is None and not fit_whole([matrix], footprint, max_memory):
        raise too_little([matrix], footprint, max_memory)
    if size is None or size >= matrix.n_rows:
        return Blocks(matrix, unit_length=unit_length, max_memory=max_memory)
    reserve(matrix, size, footprint, max_memory)
    return Blocks(matrix, size, unit_length=unit_length, max_memory=max_memory)


def resident(matrix: Matrix) -> Matrix:
    """Return a matrix whose values are on the device, so that several calls share one upload."""

    def moved(values: Any, dtype: DType) -> Any:
        return values if is_cupy(values) else lend(to_device(values, dtype))

    if not matrix.is_sparse:
        return replace(matrix, values=moved(matrix.values, matrix.dtype))
    given, (first, second) = matrix.values, matrix.values.indices
    indices = moved(first, INT32 if first.dtype == INT32 else np.dtype(np.int64)), second
    data = given.data if given.data.dtype == bool else moved(given.data, matrix.dtype)
    return replace(matrix, values=replace(given, data=data, indices=indices))


@contextmanager
def for_many_passes(
    matrices: Sequence[Matrix], footprint: Footprint, max_memory: float | None, *, unit_length: bool
) -> Iterator[list[Blocks]]:
    """Keep these matrices on the device if they all fit, and else stream them all."""
    if fit_whole(matrices, footprint, max_memory):
        yield [
            Blocks(matrix, unit_length=unit_length, max_memory=max_memory) for matrix in matrices
        ]
        return
    with ExitStack() as stack:
        streamed = []
        for matrix in matrices:
            if (size := block_rows(matrix, footprint, max_memory)) is None:
                raise too_little(matrices, footprint, max_memory)
            reserve(matrix, size, footprint, max_memory)
            streamed.append(Blocks(matrix, size, unit_length=unit_length, max_memory=max_memory))
            if _is_worth_pinning(matrix):
                stack.enter_context(current_device().pinning(matrix.values))
        yield streamed


def _is_worth_pinning(matrix: Matrix) -> bool:
    """Pinned memory is copied fastest, but stays in RAM, so a mapped file would be read whole."""
    values = matrix.values
    if type(values) is not np.ndarray or values.dtype != matrix.dtype or _is_mapped(values):
        return False
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return bool(values.flags.c_contiguous and BLOCK_BYTES < values.nbytes < memory // 2)


def _is_mapped(values: Any) -> bool:
    while isinstance(values, np.ndarray | memoryview):
        values = values.base if isinstance(values, np.ndarray) else values.obj
    return isinstance(values, mmap.mmap)
