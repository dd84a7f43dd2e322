"""The vendor libraries' two products, and torchnmf's iteration, each at its best."""

import ctypes
import math
import os
from functools import partial

import cupy
import numpy as np
import torch
from cupy_backends.cuda.libs import cusparse
from torch import Tensor
from torchnmf.nmf import NMF

from .timing import device_ms, iteration_ms

#: cuSPARSE's numbers for float32, 32-bit indices, row-major order and its three CSR algorithms.
_FLOAT32, _INDEX32, _ROW_MAJOR, _ALGORITHMS = 0, 2, 2, (4, 6, 12)


def cublas_ms(X: Tensor, rank: int) -> float:
    """Time X @ factor in each order of the factor and of the result."""
    factor = torch.rand(X.shape[1], rank, device="cuda", dtype=X.dtype)
    orders = factor, factor.T.contiguous().T
    ways = [partial(torch.mm, X, each) for each in orders]
    return min(device_ms(*ways, *(partial(torch.mm, each.T, X.T) for each in orders)))


def cusparse_ms(X: Tensor, rank: int) -> float:
    """Time X @ factor with each algorithm, after its preprocessing."""
    (rows, depth), parts = X.shape, (X.crow_indices(), X.col_indices(), X.values())
    factor, result = torch.rand(depth, rank, device="cuda"), torch.zeros(rows, rank, device="cuda")
    expected, scalars = X @ factor, np.float32([1, 0])
    preprocess = ctypes.CDLL("libcusparse.so.12", mode=os.RTLD_NOLOAD).cusparseSpMM_preprocess
    pointer, number = ctypes.c_void_p, ctypes.c_int
    preprocess.argtypes = [pointer, number, number, *[pointer] * 5, number, number, pointer]

    def timed(algorithm: int) -> float:
        addresses = (part.data_ptr() for part in parts)
        a = cusparse.createCsr(
            rows, depth, len(parts[2]), *addresses, _INDEX32, _INDEX32, 0, _FLOAT32
        )
        b, c = (
            cusparse.createDnMat(len(each), rank, rank, each.data_ptr(), _FLOAT32, _ROW_MAJOR)
            for each in (factor, result.zero_())
        )
        handle = cupy.cuda.device.get_cusparse_handle()
        one = scalars.ctypes.data
        zero = scalars[1:].ctypes.data
        arguments = handle, 0, 0, one, a, b, zero, c, _FLOAT32, algorithm
        try:
            space = cupy.empty(cusparse.spMM_bufferSize(*arguments) + 16, np.uint8)
            preprocess(*arguments, space.data.ptr)
            (ms,) = device_ms(partial(cusparse.spMM, *arguments, space.data.ptr))
        except cusparse.CuSparseError:
            return math.inf
        return ms if torch.allclose(result, expected, rtol=1e-3) else math.inf

    return min(map(timed, _ALGORITHMS))


def torchnmf_ms(X: Tensor, rank: int, beta: int) -> float:
    model = NMF(X.shape, rank=rank).cuda()
    return iteration_ms(lambda count: model.fit(X, beta=beta, tol=-math.inf, max_iter=count))
