"""Tunes spconv-triton's layers for training, over those of its tiles that suit each layer."""

import multiprocessing
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from types import ModuleType
from typing import Any

import spconv_triton.pytorch as spconv
from spconv_triton.pytorch._impl import gemm, pair_kernels
from triton import Config
from triton.runtime import Autotuner

#: For each product, the sides of a tile that run over channels, and the arguments that count those.
_PRODUCTS = {
    gemm._gather_gemm_kernel: {"BLOCK_N": "N_dim", "BLOCK_R": "R_dim"},
    gemm._dweight_masked_kernel: {"BLOCK_K": "K_dim", "BLOCK_C": "C_dim"},
}
_MAPPERS = [each for each in vars(pair_kernels).values() if isinstance(each, Autotuner)]
_WORKERS = min(os.cpu_count() or 1, 14)


def layers() -> ModuleType:
    for tuner, sides in _PRODUCTS.items():
        tuner.early_config_prune = partial(_suitable, sides)
        tuner.cache_results = False
        tuner.cache.clear()
    return spconv


def _suitable(
    sides: dict[str, str], configs: list[Config], given: dict[str, Any], **more: Any
) -> list[Config]:
    counts = {side: max({**given, **more}[name], 32) for side, name in sides.items()}
    return [
        config
        for config in configs
        if config.kwargs.get("GROUP_SIZE_M", 8) == 8
        and all(32 <= config.kwargs[side] <= counts[side] for side in sides)
    ]


def compile_ahead(work: Callable[[], None]) -> None:
    """Fill Triton's disk cache for `work` from many processes, each of which takes some tiles."""
    with ProcessPoolExecutor(_WORKERS, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(_compile, work), range(_WORKERS)))


def _compile(work: Callable[[], None], worker: int) -> None:
    def compile_only(tuner: Autotuner, *arguments: Any, **named: Any) -> None:
        given = dict(zip(tuner.arg_names, arguments, strict=False)) | named
        for config in tuner.early_config_prune(tuner.configs, given):
            case = [given[name] for name in tuner.keys], config.all_kwargs()
            if zlib.crc32(repr(case).encode()) % _WORKERS == worker:
                tuner.fn.run(*arguments, **{**named, "warmup": True}, **config.all_kwargs())

    for tuner in _PRODUCTS:
        tuner.run = partial(compile_only, tuner)
    for tuner in _MAPPERS:
        tuner.configs = [tuner.configs[worker % len(tuner.configs)]]
    work()
