"""Turns an estimator's parameters and a call's arguments into a fit that is ready to run."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from ..._estimator import MAX_COUNT, warn
from ..._linalg import Stack, map_columns, to_factor
from ..._runtime import Array, DType, current_device
from ..._shards import Blocks, Matrix, Shards, each, placed
from .._checks import BETAS, MAX_RANK, check_components, check_factor, check_same_dtype
from .blockwise import ShardedMatrix, Tall, upload_for
from .data import Data, Place, loaded
from .fit import Fit
from .init import first_draw, start
from .iterate import Method, Penalty
from .memory import SingleFitFootprint
from .missing import MAX_MASKED_RANK
from .solvers import Loss
from .stopping import Stop
from .storage import Form
from .units import guard_unit, matched_level


def stop_of(model: Any) -> Stop:
    return Stop(min(int(model.max_iter), MAX_COUNT), float(model.tol), bool(model.verbose))


def check_init(model: Any) -> None:
    if model.solver == "mu" and model.init == "nndsvd":
        warn(
            "The multiplicative update ('mu') solver cannot update zeros present in the"
            " initialization, and init='nndsvd' has many. Try init='nndsvda' or init='nndsvdar'."
        )


@contextmanager
def fit_both(model: Any, matrix: Matrix, W: Any, H: Any) -> Iterator[Fit]:
    rank = _rank(model, _with_rows(matrix))
    check_init(model)
    if model.init == "custom":
        H = check_components(H, rank, matrix.n_features)
        W = check_factor(W, "W", (matrix.n_rows, len(H)))
        check_same_dtype(matrix.result_dtype, H=H, W=W)
        with placed_for(model, matrix, len(H), W, H) as data:
            method = method_of(model, data, Stack(len(H)), [model.random_state])
            Ht = to_factor(H.T, data.matrix.dtype)
            yield Fit(data, each(map_columns, upload_for(data.matrix, W)), Ht, method)
        return
    if W is not None or H is not None:
        warn(
            "When init!='custom', provided W or H are ignored. Set init='custom' to use them.",
            RuntimeWarning,
        )
    stack = Stack(rank or _all_features(matrix))
    with placed_for(model, matrix, stack.rank) as data:
        yield fit_seeds(model, data, stack, [model.random_state])


def fit_seeds(model: Any, data: Data, stack: Stack, seeds: Sequence[Any]) -> Fit:
    """Each seed stands for the model's `random_state` in one member."""
    factors = start(data, stack, model.init, model.solver, seeds)
    return Fit(data, *factors, method_of(model, data, stack, seeds))


def check_fixed(model: Any, matrix: Matrix, W: Any, H: Any) -> NDArray[Any]:
    """Return the H of a call with ``update_H=False``."""
    if W is not None:
        warn("When update_H=False, the provided initial W is not used.", RuntimeWarning)
    fixed = check_components(H, _rank(model, matrix), matrix.n_features)
    check_same_dtype(matrix.result_dtype, H=fixed)
    return fixed


def fit_w(model: Any, data: Data, H: NDArray[Any]) -> Fit:
    method = method_of(model, data, Stack(len(H)), [model.random_state])._replace(update_h=False)
    level = _first_level(data, H, method)
    matrix, arguments = data.matrix, (len(H), level, data.matrix.dtype)
    W: Tall
    if isinstance(matrix, ShardedMatrix):
        W = matrix.blocks.shards.keep(_level, matrix.blocks.shards.own_spans, *arguments)
    else:
        W = _level(slice(0, matrix.n_rows), *arguments)
    return Fit(data, W, to_factor(H.T, matrix.dtype), method)


def fit_h(model: Any, data: Data, W: NDArray[Any]) -> Fit:
    rank = W.shape[1]
    method = method_of(model, data, Stack(rank), [model.random_state])._replace(update_w=False)
    Ht = _level(
        slice(0, data.matrix.n_columns), rank, _first_level(data, W.T, method), data.matrix.dtype
    )
    return Fit(data, each(map_columns, upload_for(data.matrix, W)), Ht, method)


def _first_level(data: Data, fixed: NDArray[Any], method: Method) -> float:
    """Return what a factor starts as beside a fixed one, which has a row for each component."""
    if method.loss.solver != "mu":
        return 0.0
    return matched_level(data.mean, fixed, method.loss.beta) or math.sqrt(data.mean / len(fixed))


def needs_own_units(model: Any, data: Data, H: NDArray[Any]) -> bool:
    """Say whether scikit-learn's constants would spoil finding W for such data and this H."""
    if model.solver != "mu":
        return False
    beta = beta_of(model)
    return (beta != 2 and guard_unit(data.mean) < 1) or bool(matched_level(data.mean, H, beta))


def _level(span: slice, rank: int, level: float, dtype: DType) -> Array:
    return map_columns(current_device().zeros((span.stop - span.start, rank), dtype), least=level)


def _rank(model: Any, matrix: Matrix) -> int | None:
    """Return None for "auto"."""
    if isinstance(model.n_components, str):
        return None
    return _all_features(matrix) if model.n_components is None else int(model.n_components)


def _all_features(matrix: Matrix) -> int:
    if matrix.n_features > MAX_RANK:
        raise ValueError(
            f"n_components is by default the number of features, {matrix.n_features:,}, but may be"
            f" at most {MAX_RANK:,}. Pass n_components."
        )
    return matrix.n_features


def beta_of(model: Any) -> float:
    beta = BETAS[model.beta_loss] if isinstance(model.beta_loss, str) else float(model.beta_loss)
    if model.solver != "mu" and beta != 2:
        raise ValueError(
            f"Invalid beta_loss parameter: solver {model.solver!r} does not handle beta_loss ="
            f" {model.beta_loss!r}. Use solver='mu'."
        )
    if not math.isfinite(beta):
        raise ValueError(f"beta_loss must be finite, got {beta}.")
    return beta


def load_whole(model: Any, matrix: Matrix) -> Data:
    """Put X on the device for restarts."""

    def place(matrix: Matrix, _: Form) -> AbstractContextManager[Shards]:
        return nullcontext(Blocks(matrix, max_memory=model.max_memory))

    with _loaded(model, matrix, place, None) as data:
        return data


def placed_for(
    model: Any, matrix: Matrix, rank: int, *given: NDArray[Any]
) -> AbstractContextManager[Data]:
    """Put X where a single fit has room for it. Unless factors are `given`, it makes a start."""
    if model.missing and model.solver == "cd" and rank > MAX_MASKED_RANK:
        raise ValueError(
            f"With missing values, solver='cd' takes n_components up to {MAX_MASKED_RANK}, got"
            f" {rank}. Use solver='mu'."
        )

    def place(matrix: Matrix, form: Form) -> AbstractContextManager[Shards]:
        has_svd, solver = not given and model.init != "random", model.missing and model.solver
        footprint = SingleFitFootprint.of(matrix, form, rank, has_svd=has_svd, masked_solver=solver)
        return placed(matrix, footprint, model.max_memory)

    return _loaded(model, matrix, place, rank, *given)


@contextmanager
def _loaded(
    model: Any, matrix: Matrix, place: Place, rank: int | None, *given: NDArray[Any]
) -> Iterator[Data]:
    beta = beta_of(model)
    draw = None
    if rank and not given:
        draw = first_draw(matrix.n_rows, matrix.n_features, rank, model.init, model.random_state)
    with loaded(
        _with_rows(matrix),
        place,
        rank,
        beta,
        *given,
        first_draw=draw,
        allows_nan=bool(model.missing),
    ) as data:
        if beta <= 0 and data.has_zeros:
            raise ValueError(
                "When beta_loss <= 0 and X contains zeros, the solver may diverge. Add a small"
                " value to X, or use a positive beta_loss."
            )
        yield data


def _with_rows(matrix: Matrix) -> Matrix:
    if matrix.n_rows == 0:
        raise ValueError(f"X has shape {0, matrix.n_features}, but needs at least 1 sample.")
    return matrix


def method_of(model: Any, data: Data, stack: Stack, seeds: Sequence[Any]) -> Method:
    def penalty(strength: float) -> Penalty:
        return Penalty(float(strength * model.l1_ratio), float(strength * (1 - model.l1_ratio)))

    alpha_h = model.alpha_W if isinstance(model.alpha_H, str) else model.alpha_H
    shuffles = model.shuffle and model.solver == "cd"
    unit = guard_unit(data.mean) if model.solver == "mu" else 1.0
    return Method(
        stack=stack,
        loss=Loss(model.solver, beta_of(model), unit, bool(data.hidden)),
        on_w=penalty(data.matrix.n_columns * model.alpha_W),
        on_h=penalty(data.matrix.n_rows * alpha_h),
        floor=rounded_up(model.floor, data.result_dtype),
        shufflers=tuple(map(check_random_state, seeds)) if shuffles else (),
    )


def rounded_up(floor: float, dtype: np.dtype[Any]) -> float:
    """Return the least normal number of `dtype` that is no less than a positive floor."""
    if floor > float(np.finfo(dtype).max):
        raise ValueError(f"floor must fit {dtype}, got {floor}.")
    nearest = dtype.type(max(floor, float(np.finfo(dtype).tiny)) if floor else 0)
    return float(nearest if float(nearest) >= floor else np.nextafter(nearest, np.inf))
