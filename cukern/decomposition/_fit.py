"""One factorization, from its start to its finished factors."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from .._estimator import Task, warn
from .._linalg import in_float64, inner, magnitudes, map_columns
from .._runtime import Array, current_device
from ._data import Data
from ._divergence import divergence
from ._iterate import Iterate, Method, Shard, iterate, replayed
from ._stopping import one_ahead, until_level, until_stationary


@dataclass(frozen=True)
class Stop:
    max_iter: int
    tol: float
    verbose: bool = False


class Fit:
    """Holds W and the transpose of H as they stand."""

    def __init__(self, data: Data, W: Array, Ht: Array, method: Method) -> None:
        self.data, self.method = data, method
        self.n_iter = 0
        self.W = self._floored(W)
        self.Ht = self._floored(Ht) if method.update_h else Ht

    def run(self, stop: Stop, task: Task) -> None:
        for current in self._iterates(stop):
            subtask = task.begin("iteration")
            self.W, self.Ht = current.Ws[0].values, current.Ht.values
            self.n_iter += 1
            if subtask.end(self.attributes):
                break
        else:
            if self.n_iter == stop.max_iter and stop.tol > 0:
                warn(
                    f"Maximum number of iterations {stop.max_iter} reached. Increase it to improve"
                    " convergence.",
                    ConvergenceWarning,
                )
        self._check_factors()

    def normalize(self) -> NDArray[Any]:
        """Give the columns of W unit length unless they have collapsed. Return the divisors."""
        W, rank = in_float64(self.W), self.method.rank
        lengths = np.sqrt(inner(W, W).diagonal()[:rank])
        floor_length = self.method.floor * math.sqrt(len(W)) * (1 + 1e-9)
        lengths = np.where(lengths > floor_length, lengths, 1.0)
        self.rescale(lengths)
        return lengths

    def rescale(self, lengths: NDArray[Any]) -> None:
        """Divide the columns of W by `lengths`, and keep the product as far as the floor allows."""
        rank, floor = self.method.rank, self.method.floor
        self.W = map_columns(self.W, rank, scales=1 / lengths, least=floor)
        self.Ht = map_columns(self.Ht, rank, scales=lengths, least=floor)

    def error(self) -> float:
        """Return the root of twice the divergence, which for beta = 2 is the Frobenius distance."""
        return math.sqrt(
            2 * max(divergence(self.data.matrix, self.W, self.Ht, self.method.beta), 0)
        )

    def unpadded(self, factor: Array) -> Array:
        rank = self.method.rank
        return map_columns(factor, rank, width=rank, dtype=self.data.result_dtype)

    def components(self) -> NDArray[Any]:
        return np.ascontiguousarray(current_device().download(self.unpadded(self.Ht)).T)

    def attributes(self) -> dict[str, Any]:
        rank = self.method.rank
        return {"components_": self.components(), "n_components_": rank, "n_iter_": self.n_iter}

    def _floored(self, factor: Array) -> Array:
        floor = self.method.floor
        return map_columns(factor, self.method.rank, least=floor) if floor else factor

    def _iterates(self, stop: Stop) -> Iterator[Iterate]:
        method, matrix = self.method, self.data.matrix
        iterates = iterate([Shard(matrix, self.W, method)], self.Ht, method)
        iterates = iterates if method.shuffler else replayed(iterates)
        iterates = map(Iterate.post, itertools.islice(iterates, stop.max_iter))
        if method.solver == "mu":
            return until_level(iterates, self.error, stop.tol, verbose=stop.verbose)
        # An iteration too many would draw a random order too many.
        iterates = iterates if method.shuffler else one_ahead(iterates)
        return until_stationary(iterates, stop.tol, verbose=stop.verbose)

    def _check_factors(self) -> None:
        method = self.method
        for name, factor in {"W": self.W, "H": self.Ht}.items():
            try:
                greatest = magnitudes(factor, name).greatest
            except ValueError:
                raise ValueError(
                    f"{name} overflowed {factor.dtype}. Use float64, or less extreme values of X,"
                    " beta_loss or the penalties."
                ) from None
            penalized = any(method.on_w + method.on_h) and not self.data.is_zero
            if method.update_h and penalized and greatest <= method.floor:
                warn(
                    f"The penalties have left all of {name} at {method.floor:g}. They are"
                    " multiplied by the sides of X, so try a smaller alpha_W or alpha_H."
                )
                return
