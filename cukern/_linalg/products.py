"""What dense and sparse matrices share: products that are planned once and run many times."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol, Self

from .._runtime import Array, DType, Kernel, ceil_div
from .._runtime.signature import c_name
from .factors import REALS

#: The kinds of raw_kernels/linalg/weights.cuh.
UNWEIGHTED, INVERSE, POWER = WEIGHTS = "kUnweighted", "kInverse", "kPower"

_SUM_PARTS = Kernel("linalg/sum_parts.cu", "sum_parts", REALS)


class Product(Protocol):
    """Multiplies by the factor `other`. Each call overwrites the result of the one before."""

    def __call__(self, other: Array, own: Array | None = None, /) -> Array: ...


class Operator(ABC):
    """A matrix on the device, with `n_rows` rows of length `depth`."""

    n_rows: int
    depth: int
    dtype: DType

    @property
    @abstractmethod
    def T(self) -> Self: ...

    @abstractmethod
    def product(self, width: int, power: float = 0) -> Product:
        """Plan ``(self * (own @ other.T) ** power) @ other``, for factors of this width."""

    @abstractmethod
    def product_and_gram(self, width: int) -> Callable[[Array], tuple[Array, Array]]:
        """Plan ``self @ other`` and ``other.T @ other``."""

    def __matmul__(self, other: Array) -> Array:
        return self.product(other.shape[1])(other)


def weight_for(power: float) -> str:
    return UNWEIGHTED if power == 0 else INVERSE if power == -1 else POWER


def plan_sum(
    parts: Array, total: Array, most: int, starts: Array | None = None
) -> Callable[[], None]:
    """Plan adding up at most `most` parts of each of a product's rows."""
    lanes = min(1 << (most // 8).bit_length(), 32 if starts is None else 4)
    blocks = ceil_div(total.nbytes // 16 * lanes, 256)
    launch = _SUM_PARTS[c_name(total.dtype)].prepare(blocks, 256, *total.shape, most, lanes)
    return lambda: launch(parts, starts, total)
