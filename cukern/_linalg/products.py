"""What dense and sparse matrices share: products that are planned once and run many times."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol, Self

from numpy.typing import NDArray

from .._runtime import Array, DType, Kernel, ceil_div, current_device
from .._runtime.signature import c_name
from .factors import REALS
from .stack import Stack

#: The kinds of raw_kernels/linalg/products/weighting.cuh.
UNWEIGHTED, INVERSE, POWER = WEIGHTS = "kUnweighted", "kInverse", "kPower"
#: scikit-learn's guard against dividing by zero, which is float32's epsilon.
LEAST_BASE = 2.0**-23

_REDUCE = Kernel("linalg/split_k.cu", "reduce_product", REALS)
_GRAM = Kernel("linalg/products/gram.cu", "gram", REALS)


class Product(Protocol):
    """Multiplies by the stack `other`. Each call overwrites the result of the one before."""

    def __call__(self, other: Array, own: Array | None = None, /) -> Array: ...


class Operator(ABC):
    """A matrix on the device, dense or sparse, that multiplies stacks of factors."""

    n_rows: int
    n_columns: int
    dtype: DType

    @property
    def observed(self) -> "Operator | None":
        """Ones where a value is known and zeros elsewhere, if any is missing."""
        return None

    @property
    @abstractmethod
    def T(self) -> Self: ...

    @abstractmethod
    def product(self, stack: Stack, power: float = 0, least_base: float = LEAST_BASE) -> Product:
        """Plan ``(self * (own @ other.T) ** power) @ other``, for each member of such stacks.

        The base of a negative power is at least `least_base`.
        """

    @abstractmethod
    def partial_rows(self, stack: Stack) -> int:
        """Return at most how many rows of partial sums a product with a batched stack keeps."""

    def product_and_gram(self, stack: Stack) -> Callable[[Array], tuple[Array, Array]]:
        """Plan ``self @ other``, and each member's ``other.T @ other``, side by side."""
        multiply, gram = self.product(stack), plan_gram(self.n_columns, stack, self.dtype)
        return lambda other: (multiply(other), gram(other))

    def __matmul__(self, other: Array) -> Array:
        return self.product(Stack(other.shape[1]))(other)


def weight_for(power: float) -> str:
    return UNWEIGHTED if power == 0 else INVERSE if power == -1 else POWER


def plan_sum(
    partials: Array,
    total: Array,
    most: int,
    starts: Array | None = None,
    panel: range | None = None,
) -> Callable[[], None]:
    """Plan the reduction of split-K, for a product whose rows have at most `most` slices.

    The partial sums are for all the columns of `total`, or for those in `panel`.
    """
    panel = panel or range(total.shape[1])
    lanes = min(1 << (most // 8).bit_length(), 32 if starts is None else 4)
    blocks = ceil_div(len(total) * len(panel) * total.dtype.itemsize // 16 * lanes, 256)
    sizes = *total.shape, panel.start, len(panel), most, lanes
    launch = _REDUCE[c_name(total.dtype)].prepare(blocks, 256, *sizes)
    return lambda: launch(partials, starts, total)


def plan_slices(
    split_k: int, rows: int, width: int, dtype: DType, *, zeroed: bool = False
) -> tuple[Array, Array, Callable[[], None]]:
    """Return the partial sums of split-K, their total, and what adds them up."""
    device = current_device()
    partials = (device.zeros if zeroed else device.empty)((split_k * rows, width), dtype)
    if split_k == 1:
        return partials, partials, lambda: None
    total = device.empty((rows, width), dtype)
    return partials, total, plan_sum(partials, total, split_k)


def plan_gram(rows: int, stack: Stack, dtype: DType) -> Callable[[Array], Array]:
    pitch = stack.pitch
    # Many ranges for many threads, with sums that take less room than the factor. But rounding
    # grows with their length.
    length = min(max(32, 2 * pitch, ceil_div(rows, 1024)), max(8192, pitch))
    split_k = ceil_div(rows, length)
    partials, total, add_up = plan_slices(split_k, pitch, stack.width, dtype)
    blocks = ceil_div(partials.size // 16, 128)
    multiply = _GRAM[c_name(dtype)].prepare(blocks, 128, rows, stack.width, pitch, length)

    def run(factor: Array) -> Array:
        multiply(factor, partials)
        add_up()
        return total

    return run


def grams(factor: Array, stack: Stack) -> NDArray[Any]:
    """Return each member's Gram matrix, on the host."""
    side_by_side = current_device().download(plan_gram(len(factor), stack, factor.dtype)(factor))
    return stack.split(side_by_side)[:, : stack.rank]
