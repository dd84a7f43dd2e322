"""Runs work block by block over a matrix's rows, and keeps values for each block.

An algorithm gives `Shards` a function and its arguments. The function is called once for each
block, wherever that is, with the block's own value in place of each `Sharded` argument. It must be
importable, because it may be sent to a Dask worker.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._linalg import add_to
from .._runtime import Array, Origin, current_device
from .._runtime.finalizers import Finalizer, when_dropped
from .matrix import Matrix

Step = Callable[..., Any]

#: The key of the rows themselves.
ROWS = 0
_keys = itertools.count(ROWS + 1)


class Sharded:
    """A value for each block: a stored array, or what a recipe makes when the block is loaded."""

    def __init__(
        self,
        shards: "Shards",
        recipe: tuple[Step, tuple[Any, ...]] | None = None,
        *,
        is_rows: bool = False,
    ) -> None:
        self.shards, self.recipe = shards, recipe
        self.key = ROWS if is_rows else next(_keys)
        if not is_rows:
            when_dropped(self, Finalizer(shards.forgetting(self.key)))

    def __getstate__(self) -> dict[str, Any]:
        return {"key": self.key, "recipe": self.recipe}


class Changed(NamedTuple):
    """Marks an argument that the step writes to."""

    sharded: Sharded


class PerBlock(dict[int, Any]):
    """An argument with a value for each of some blocks, by number. The others are skipped."""


class Shards(ABC):
    """All of a matrix's rows, in blocks."""

    matrix: Matrix
    spans: list[slice]
    #: Whether the rows come with the factors that normalize them.
    unit_length: bool
    #: Whether there is one block, which stays on this device with all its values.
    is_whole = False

    @abstractmethod
    def visit(self, step: Step, arguments: tuple[Any, ...], into: int | None) -> Iterator[Any]:
        """Yield each block's result in order, or store them under the key `into`."""

    @abstractmethod
    def store(self, key: int, values: Any, dtype: np.dtype[Any]) -> None: ...

    @abstractmethod
    def forgetting(self, key: int) -> Callable[[], object]:
        """Return what drops a key's values, as the action of a `Finalizer`."""

    @abstractmethod
    def join(self, sharded: Sharded, origin: Origin) -> Any:
        """Return stored blocks as one of the user's arrays."""

    @abstractmethod
    def download(self, sharded: Sharded) -> NDArray[Any]:
        """Return stored blocks as one array on this host."""

    @property
    def rows(self) -> Sharded:
        """A `DenseRows` or a `CsrRows` for each block."""
        return Sharded(self, is_rows=True)

    @property
    def own_spans(self) -> PerBlock:
        return PerBlock(enumerate(self.spans))

    def derived(self, make: Step, *arguments: Any) -> Sharded:
        """Return what is made on first use, and kept for as long as its block stays loaded."""
        return Sharded(self, (make, arguments))

    def split(self, values: Any, dtype: np.dtype[Any]) -> Sharded:
        """Split a NumPy or CuPy array into blocks. It has a row for each of the matrix's."""
        sharded = Sharded(self)
        self.store(sharded.key, values, dtype)
        return sharded

    def map(self, step: Step, *arguments: Any) -> list[Any]:
        """Return each block's result, which should be small."""
        return list(self.visit(step, arguments, None))

    def only(self, sharded: Sharded) -> Any:
        """Return the value of the only block, for rows that are whole."""
        (block,) = self.map(lambda block: block, sharded)
        return block

    def keep(self, step: Step, *arguments: Any) -> Sharded:
        """Store the array that each block returns."""
        sharded = Sharded(self)
        list(self.visit(step, arguments, sharded.key))
        return sharded

    def sum(self, step: Step, *arguments: Any) -> list[Array]:
        """Add up the tuples of arrays that the blocks return, in order and with floats widened."""
        return add_up(self.visit(step, arguments, None))

    def sum_integers(self, step: Step, *arguments: Any) -> list[Array]:
        """The same for integers. Any order gives the same sums, so each worker adds up its own."""
        return self.sum(step, *arguments)

    def locate(self, rows: NDArray[Any]) -> tuple[PerBlock, NDArray[Any]]:
        return locate(np.array([span.start for span in self.spans]), rows)


def locate(firsts: NDArray[Any], rows: NDArray[Any]) -> tuple[PerBlock, NDArray[Any]]:
    """Group row numbers by block, counted from the start of each. Blocks start at `firsts`.

    Also return the permutation that puts the blocks' concatenated results in the order of `rows`.
    """
    owners = np.searchsorted(firsts, rows, side="right") - 1
    own = {int(each): rows[owners == each] - firsts[each] for each in np.unique(owners)}
    return PerBlock(own), np.argsort(np.argsort(owners, kind="stable"))


def add_up(results: Iterable[Sequence[Array]]) -> list[Array]:
    device, totals = current_device(), list[Array]()
    for parts in results:
        for index in range(len(parts)):
            if index == len(totals):
                shape, dtype = parts[index].shape, parts[index].dtype
                totals.append(device.zeros(shape, np.float64 if dtype.kind == "f" else dtype))
            add_to(totals[index], parts[index])
        del parts  # The next block needs their room.
    return totals


def each(step: Step, *arguments: Any) -> Any:
    """Call a step that gives a row for each row. If an argument is sharded, so is the result."""
    shards = _shards_of(arguments)
    return shards.keep(step, *arguments) if shards else step(*arguments)


def results(step: Step, *arguments: Any) -> list[Any]:
    """Return a step's result for each block, or its only one if no argument is sharded."""
    shards = _shards_of(arguments)
    return shards.map(step, *arguments) if shards else [step(*arguments)]


def total(step: Step, *arguments: Any) -> Any:
    """Add up a step's results, which are on the host."""
    first, *others = results(step, *arguments)
    return sum(others, first)


def deliver(values: Array | Sharded, origin: Origin) -> Any:
    return (
        values.shards.join(values, origin)
        if isinstance(values, Sharded)
        else origin.deliver(values)
    )


def _shards_of(arguments: tuple[Any, ...]) -> Shards | None:
    return next((each.shards for each in arguments if isinstance(each, Sharded)), None)
