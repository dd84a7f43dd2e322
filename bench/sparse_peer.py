"""Calls spconv-triton, with its tiles tuned for each case."""

import contextlib
import multiprocessing
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import spconv_triton.pytorch as spconv
import torch
from spconv_triton.pytorch._impl import gemm, pair_kernels
from torch import Tensor
from triton import Config, next_power_of_2
from triton.runtime import Autotuner, OutOfResources

from .sparse_data import layer, shell

#: Voxels, channels and dtype.
Case = tuple[int, int, torch.dtype]

_PRODUCT = gemm._gather_gemm_kernel
_OFFERED = list(_PRODUCT.configs)
_TUNERS = [_PRODUCT, *(each for each in vars(pair_kernels).values() if isinstance(each, Autotuner))]
for _tuner in _TUNERS:
    _tuner.cache_results = False  # A stored choice would not be for this grid.


def tiles(channels: int, dtype: torch.dtype) -> list[Config]:
    """Leave out the tiles that exceed the layer, and float32 ones that take minutes to compile."""
    channels = max(next_power_of_2(channels), 32)

    def suits(config: Config) -> bool:
        rows, columns, depth, group = config.kwargs.values()
        least = min(channels, 64)
        fits = group == 8 and least // 2 <= depth <= channels and least <= columns <= channels
        is_small = depth == 32 and rows * columns <= 64 * 32 * config.num_warps
        return fits and (dtype != torch.float32 or is_small)

    return list(filter(suits, _OFFERED))


def map_builder(coords: Tensor) -> Callable[[], Any]:
    for tuner in _TUNERS[1:]:
        tuner.cache.clear()
    shape, algorithm = (coords[:, 1:].amax(0) + 1).tolist(), spconv.ConvAlgo.MaskImplicitGemm
    window = [3] * 3, [1] * 3, [1] * 3, [1] * 3, [0] * 3
    return lambda: spconv.ops.get_indice_pairs_implicit_gemm(
        coords, 1, shape, algorithm, *window, subm=True, is_train=False
    )


def convolver(
    pairs: Any, x: Tensor, weight: Tensor, bias: Tensor, configs: list[Config] | None = None
) -> Callable[[], Tensor]:
    _PRODUCT.cache.clear()
    _PRODUCT.configs = configs or tiles(x.shape[1], x.dtype)
    tables = pairs[2], pairs[4], pairs[6], len(x), pairs[8]
    return lambda: spconv.ops.implicit_gemm(x, weight, *tables, False, True, bias=bias)[0]


def compile_ahead(cases: Sequence[Case]) -> None:
    """Fill Triton's disk cache from many processes, since it compiles one tile at a time."""
    kinds = {(1024 + bool(count % 16), channels, dtype) for count, channels, dtype in cases}
    jobs = [(kind, index) for kind in kinds for index in range(len(tiles(*kind[1:])))]
    workers = min(os.cpu_count() or 1, 14)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_compile, *zip(*jobs, strict=True)))


def _compile(case: Case, index: int) -> None:
    for tuner in _TUNERS[1:]:
        tuner.configs = tuner.configs[os.getpid() % len(tuner.configs) :][:1]
    coords = torch.nn.functional.pad(shell(32)[: case[0]], (1, 0)).int()
    with contextlib.suppress(OutOfResources):
        convolver(map_builder(coords)(), *layer(*case), [tiles(*case[1:])[index]])()
