"""What the cuda and cpu devices have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .array import MAX_BYTES, Array, too_large
from .source import Program

Result = TypeVar("Result")

#: Takes blocks, threads, bytes of dynamic shared memory, a stream's handle, and the address of a
#: table of pointers to the arguments.
Launch = Callable[[int, int, int, int, int], None]

#: What a block may have on the cards that CI compiles for, by compute capability.
SHARED_BYTES = {90: 227 * 1024, 120: 99 * 1024, 86: 99 * 1024, 75: 64 * 1024}


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def power_of_two_above(count: int) -> int:
    """Return the least that is no less. Launches bound for it serve lists of many lengths."""
    return 1 << max(count - 1, 0).bit_length()


@dataclass(frozen=True)
class Limits:
    """All that the choice of tiles and grids may depend on, besides the shapes."""

    multiprocessors: int
    shared_bytes: int
    #: Whether a loading warpgroup can hand its registers to the others, as large tiles need.
    has_setmaxnreg: bool
    #: How many times faster float32 arithmetic is than float64.
    float64_ratio: int = 2

    @property
    def has_fast_float64(self) -> bool:
        return self.float64_ratio <= 2

    def blocks(self, items: int, per_block: int, *, per_multiprocessor: int = 8) -> int:
        """Size the grid of a kernel whose blocks stride over `items`."""
        return min(ceil_div(items, per_block), per_multiprocessor * self.multiprocessors)


@dataclass(frozen=True)
class Setting:
    """Makes a device act as a lesser one, so that tests reach the code that other cards run."""

    #: The card whose instructions, shared memory and rate of float64 to plan for.
    capability: int = 90
    multiprocessors: int | None = None
    #: On the cpu device, run blocks and threads from last to first.
    reverse: bool = False

    @property
    def shared_bytes(self) -> int:
        return SHARED_BYTES[self.capability]

    @property
    def float64_ratio(self) -> int:
        return {90: 2, 75: 32}.get(self.capability, 64)


class Mailbox:
    """A small array that a kernel writes and the host reads in place, while later work runs on."""

    def __init__(self, array: Array, values: NDArray[Any]) -> None:
        self.array = array
        self._values = values

    def post(self) -> None:
        """Mark the point in its stream by which the array has been written."""

    def read(self) -> NDArray[Any]:
        """Wait for the latest mark."""
        return self._values


class Device(ABC):
    """Memory and kernels on one device. Work goes on its current stream unless told where."""

    name: str
    description: str
    limits: Limits
    can_record = False

    def activate(self, stream: int | None) -> object:
        """Make this device current in this thread.

        `stream` is torch's current one. Large arrays then come from its allocator too.
        Returns what `restore` needs to undo it.
        """
        return None

    def restore(self, previous: Any) -> None:
        return None

    def current_stream(self) -> int:
        return 0

    def capturing(self, stream: int | None = None) -> bool:
        """Say whether work is being recorded in a CUDA graph instead of run."""
        return False

    def identify(self, stream: int) -> object:
        """Return what tells the stream with this handle from all others."""
        return stream

    def hold_for_graph(self, stream: int, owner: object) -> None:
        """Keep `owner` alive for as long as the graph that `stream` is capturing."""
        return

    def wait_for(self, stream: int) -> None:
        """Wait for the work on one stream."""
        return

    def mark(self, stream: int) -> object:
        """Return an event that follows the work which is now on a stream."""
        return None

    def order_after(self, event: Any, stream: int) -> None:
        """Have a stream's later work follow an event. Only during a capture does the host wait."""
        return

    def synchronize(self) -> None:
        """Wait for the work on every stream."""
        return

    def record(self, work: Callable[[], Result]) -> tuple[Result, Callable[[], None]]:
        """Call `work` without running its launches. Return its result, and what runs them.

        What `work` allocates is held for as long as its launches can be run.
        """
        raise NotImplementedError(f"{self.description} cannot record launches.")

    def reserve(self, nbytes: int) -> None:
        """Leave a free block of this size in the pool, if there is one and memory allows."""
        return

    def aside(self) -> AbstractContextManager[object]:
        """Inside, this thread has a stream of its own, whose work is finished on leaving."""
        return nullcontext()

    def pinning(self, values: NDArray[Any]) -> AbstractContextManager[object]:
        """Inside, a contiguous host array is copied from in place, if the system allows."""
        return nullcontext()

    @abstractmethod
    def compile(self, program: Program) -> Launch: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[int, object]:
        """Return the address of new memory, and an object that frees it when dropped."""

    @abstractmethod
    def free_bytes(self) -> int:
        """Return about how much more can be allocated."""

    @abstractmethod
    def fill_bytes(self, array: Array, byte: int, stream: int | None = None) -> None: ...

    @abstractmethod
    def copy(self, source: Array, target: Array) -> None:
        """Copy between two of this device's arrays, which have the same size and dtype."""

    @abstractmethod
    def write(self, array: Array, values: NDArray[Any]) -> None:
        """Copy `values`, whatever their strides and dtype, into an array of the same shape."""

    @abstractmethod
    def download(self, array: Array, stream: int | None = None) -> NDArray[Any]: ...

    @abstractmethod
    def mailbox(
        self, shape: tuple[int, ...], dtype: DTypeLike, stream: int | None = None
    ) -> Mailbox:
        """Return one that starts as zeros."""

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        shape = shape if isinstance(shape, tuple) else (shape,)
        dtype = np.dtype(dtype)
        if (nbytes := math.prod(shape) * dtype.itemsize) > MAX_BYTES:
            raise too_large(shape, dtype)
        pointer, owner = self.allocate(nbytes)
        return Array(pointer, shape, dtype, self.name, owner)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        self.fill_bytes(array, 0)
        return array

    def minus_ones(self, shape: int | tuple[int, ...]) -> Array:
        array = self.empty(shape, np.int32)
        self.fill_bytes(array, 0xFF)
        return array

    def upload(self, values: NDArray[Any], dtype: DTypeLike | None = None) -> Array:
        array = self.empty(values.shape, values.dtype.newbyteorder("=") if dtype is None else dtype)
        self.write(array, values)
        return array
