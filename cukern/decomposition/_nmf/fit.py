"""A factorization, or a stack of them, from its start to its finished factors."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from ..._estimator import Task, warn
from ..._linalg import Magnitudes, Stack, grams, in_float64, magnitudes, map_columns
from ..._runtime import Array, Origin, ceil_div, current_device
from ..._shards import deliver, each, results, total
from .blockwise import ShardedMatrix, Tall, rows_of
from .data import Data
from .divergence import divergences
from .iterate import (
    ROUND_LENGTH,
    Method,
    Round,
    iterate,
    one_ahead,
    replayed,
    suits_rounds,
)
from .stopping import LossPlateau, ProjectedGradient, Rule, SmallChange, Stop


class Fit:
    """Holds the stacks of W and of the transpose of H as they stand."""

    def __init__(self, data: Data, W: Tall, Ht: Array, method: Method) -> None:
        self.data, self.method = data, method
        self.n_iter = 0
        self.W: Any = self._floored(W) if method.update_w else W
        self.Ht: Array = self._floored(Ht) if method.update_h else Ht

    def run(self, stop: Stop, task: Task, *, warns: bool = True) -> None:
        """Iterate until all members have converged."""
        in_rounds = not stop.verbose and stop.max_iter >= 4 * ROUND_LENGTH and self._is_small()
        length = ROUND_LENGTH if in_rounds else 1
        for converged in self.steps(self.rule(stop), stop.max_iter, length):
            if task.begin("iteration").end(self.attributes):
                break
            if warns and not stop.by_change and self.n_iter == stop.max_iter and stop.tol > 0:
                warn_unconverged(stop.max_iter)
            if converged.all():
                break
        if problem := self.check():
            warn(problem)

    def rule(self, stop: Stop) -> Rule:
        if stop.by_change:
            return SmallChange(stop, self.W)
        if self.method.loss.solver == "mu":
            return LossPlateau(stop, self.method.stack.members, self.errors)
        return ProjectedGradient(stop)

    def steps(
        self, rule: Rule, max_iter: int, round_length: int = 1
    ) -> Iterator[NDArray[np.bool_]]:
        """Go on up to `max_iter`, and say after each iteration which members have converged."""
        rounds = self._rounds(ceil_div(max_iter - self.n_iter, round_length), round_length)
        for current in rounds:
            iterates = current.iterates[: max_iter - self.n_iter]
            verdicts = rule.converged(current, self.n_iter + 1)
            for (W, Ht), converged in zip(iterates, verdicts, strict=False):
                self.W, self.Ht = W.values, Ht.values
                self.n_iter += 1
                yield converged

    def keep(self, members: NDArray[Any]) -> None:
        """Drop all other members. Their `steps` must not be taken again."""
        stack = self.method.stack
        self.W, self.Ht = stack.select(self.W, members), stack.select(self.Ht, members)
        self.method = self.method.of(members)

    def check(self) -> str | None:
        """Refuse factors that have overflowed. Return a warning if the penalties emptied one."""
        method = self.method
        for name, factor in {"W": self.W, "H": self.Ht}.items():
            try:
                greatest = Magnitudes.of_all(results(magnitudes, factor, name)).greatest
            except ValueError:
                wider = "float64, or " if self.Ht.dtype == np.float32 else ""
                raise ValueError(
                    f"{name} overflowed {self.Ht.dtype}. Use {wider}less extreme values of X,"
                    " beta_loss or the penalties."
                ) from None
            penalized = any(method.on_w + method.on_h) and not self.data.is_zero
            is_fitted = method.update_h and (method.update_w or name == "H")
            if is_fitted and penalized and greatest <= method.floor:
                return (
                    f"The penalties have left all of {name} at {method.floor:g}. They are"
                    " multiplied by the sides of X, so try a smaller alpha_W or alpha_H."
                )
        return None

    def normalize(self) -> NDArray[Any]:
        """Give the columns of W unit length unless they have collapsed. Return the divisors."""
        lengths = np.sqrt(total(_squared_lengths, self.W, self.method.stack))
        floor_length = self.method.floor * math.sqrt(self.data.matrix.n_rows) * (1 + 1e-9)
        lengths = np.where(lengths > floor_length, lengths, 1.0)
        self.rescale(lengths)
        return lengths

    def rescale(self, lengths: NDArray[Any]) -> None:
        """Divide the columns of W by `lengths`, and keep the product as far as the floor allows."""
        stack, floor = self.method.stack, self.method.floor
        scales = np.ones((stack.members, stack.pitch))
        scales[:, : stack.rank] = lengths
        self.W = each(partial(stack.select, scales=1 / scales.ravel(), least=floor), self.W)
        self.Ht = stack.select(self.Ht, scales=scales.ravel(), least=floor)

    def errors(self, beta: float | None = None) -> NDArray[Any]:
        """Return the roots of twice the divergences: for beta = 2, the Frobenius distances."""
        method = self.method
        loss = method.loss.beta if beta is None else beta, method.loss.unit
        found = total(divergences, self.data.blocks, self.W, self.Ht, method.stack, *loss)
        errors: NDArray[Any] = np.sqrt(2 * np.maximum(found, 0))
        return errors

    def usages(self, origin: Origin) -> Any:
        """Return the first member's W as one of the user's arrays."""
        rank = self.method.stack.rank
        unpad = partial(map_columns, count=rank, width=rank, dtype=self.data.result_dtype)
        return deliver(each(unpad, self.W), origin)

    def components(self) -> NDArray[Any]:
        """Return each member's H."""
        members = self.method.stack.split(current_device().download(self.Ht))
        return members.transpose(0, 2, 1).astype(self.data.result_dtype, order="C")

    def attributes(self) -> dict[str, Any]:
        H = self.components()[0]
        return {"components_": H, "n_components_": len(H), "n_iter_": self.n_iter}

    def _floored(self, factor: Tall) -> Any:
        floor = self.method.floor
        return each(partial(self.method.stack.select, least=floor), factor) if floor else factor

    def _is_small(self) -> bool:
        """Say whether the host would take longer over an iteration than the device."""
        matrix, method = self.data.matrix, self.method
        if isinstance(matrix, ShardedMatrix) or method.loss.solver == "mu" or method.shufflers:
            return False
        return suits_rounds(matrix.n_rows, matrix.n_columns, method.stack.width)

    def _rounds(self, count: int, length: int) -> Iterator[Round]:
        matrix, method = self.data.matrix, self.method._replace(round_length=length)
        rounds = iterate(rows_of(matrix, self.W, method), self.Ht, method)
        if isinstance(matrix, ShardedMatrix):
            return map(Round.post, itertools.islice(rounds, count))
        rounds = rounds if method.shufflers else replayed(rounds, length)
        rounds = map(Round.post, itertools.islice(rounds, count))
        # An iteration too many would change the factors in place, or draw a random order too many.
        return rounds if method.loss.solver == "mu" or method.shufflers else one_ahead(rounds)


def warn_unconverged(max_iter: int) -> None:
    warn(
        f"Maximum number of iterations {max_iter} reached. Increase it to improve convergence.",
        ConvergenceWarning,
    )


def _squared_lengths(factor: Array, stack: Stack) -> NDArray[Any]:
    return grams(in_float64(factor), stack).diagonal(0, 1, 2)
