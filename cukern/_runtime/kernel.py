"""The launcher that every kernel goes through."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import ClassVar

from .device import Device, Launch, Limits
from .locks import cached_property, fork_safe_lock
from .scope import Scope, current_device
from .source import KERNEL_ROOT, Program, load_program

#: A kernel's template arguments.
Variant = tuple[str | int, ...]
#: A launch that lacks only its arrays, and its stream unless it was prepared.
Bound = Callable[..., None]
#: Takes a card's `Limits` and the template arguments. Returns the most dynamic shared memory that a
#: launch takes there, or None if that card never runs the variant.
SharedBytes = Callable[..., int | None]

_MAX_BLOCKS = 2**31 - 1
_MAX_THREADS = 1024

_first_compilation = fork_safe_lock()
_have_compiled: set[type[Device]] = set()
#: The kernels that were bound inside `binding_together`, and wait for its end to compile.
_waiting: ContextVar[list["Specialization"] | None] = ContextVar("waiting", default=None)


def _compile(device: Device, program: Program) -> Launch:
    """Make the first compilation run alone, because a compiler sets itself up on first use."""
    with _first_compilation:
        if type(device) not in _have_compiled:
            launch = device.compile(program)
            _have_compiled.add(type(device))
            return launch
    return device.compile(program)


class Specialization:
    """A kernel with its template arguments. It compiles on its first launch on each device."""

    def __init__(self, kernel: "Kernel", variant: Variant) -> None:
        self.kernel = kernel
        self.path = kernel.path
        self.name = kernel.name
        self.variant = variant
        self._launches: dict[Device, Launch] = {}
        self._compiling = fork_safe_lock()

    @cached_property
    def program(self) -> Program:
        return load_program(self.path, self.name, tuple(map(str, self.variant)))

    @cached_property
    def full_name(self) -> str:
        return f"/{self.kernel.folder}/{self.name}<{', '.join(map(str, self.variant))}>"

    def shared_bytes(self, limits: Limits) -> int | None:
        return self.kernel.shared(limits, *self.variant) if self.kernel.shared else 0

    def compiled_for(self, device: Device) -> Launch:
        if device not in self._launches:
            with self._compiling:
                if device not in self._launches:
                    self._launches[device] = _compile(device, self.program)
        return self._launches[device]

    def __call__(self, blocks: int, threads: int, *arguments: object, shared: int = 0) -> None:
        """Check the arguments and launch on the current device. An empty grid does nothing."""
        device = current_device()
        table = self.program.signature.pack(arguments, device.name)
        self._check_grid(device, blocks, threads, shared)
        if blocks:
            launch = self._launches.get(device) or self.compiled_for(device)
            launch(blocks, threads, shared, device.current_stream(), table.address)

    def bind(
        self, device: Device, blocks: int, threads: int, *fixed: object, shared: int | None = None
    ) -> Bound:
        """Fix the grid and the last arguments, to launch often on a device that is active.

        The result takes a stream and the arrays and counts before them, and costs little more than
        the driver. By default it gets the shared memory that the kernel declares.
        """
        if shared is None:
            shared = self.shared_bytes(device.limits) or 0
        pack = self.program.signature.packer_after(fixed, device.name)
        self._check_grid(device, blocks, threads, shared)
        if not blocks:
            return lambda stream, *arrays: None
        if device not in self._launches and (waiting := _waiting.get()) is not None:
            waiting.append(self)
            # Another thread may find this in a cached plan, and launch it before it is compiled.
            return lambda stream, *arrays: self.compiled_for(device)(
                blocks, threads, shared, stream, pack(arrays)
            )
        launch = self.compiled_for(device)
        return lambda stream, *arrays: launch(blocks, threads, shared, stream, pack(arrays))

    def prepare(self, blocks: int, threads: int, *fixed: object) -> Bound:
        """Bind a launch to the current device, and to whichever stream is current when it runs."""
        device = current_device()
        launch = self.bind(device, blocks, threads, *fixed)
        return lambda *arrays, kept_alive=fixed: launch(device.current_stream(), *arrays)

    def _check_grid(self, device: Device, blocks: int, threads: int, shared: int) -> None:
        fits = 0 <= blocks <= _MAX_BLOCKS and 0 < threads <= _MAX_THREADS
        if not fits or shared > device.limits.shared_bytes:
            raise ValueError(
                f"{self.name}: {blocks} blocks of {threads} threads with {shared} bytes of shared"
                f" memory do not fit {device.description}."
            )


class Kernel:
    """A kernel under raw_kernels: ``kernel[template arguments](blocks, threads, *arguments)``.

    Only the declared variants can be launched, so that CI compiles all that users can reach.
    CI also checks that `shared` fits each card, and that a `hot` kernel spills nothing on Hopper
    and little elsewhere.
    """

    declared: ClassVar[list["Kernel"]] = []

    def __init__(
        self,
        file: str | Path,
        name: str,
        variants: Iterable[str | Variant] = ((),),
        *,
        hot: bool = False,
        shared: SharedBytes | None = None,
    ) -> None:
        self.path, self.name, self.hot, self.shared = KERNEL_ROOT / file, name, hot, shared
        self.folder = Path(file).parent
        self.specializations = {
            key: Specialization(self, (key,) if isinstance(key, str) else key) for key in variants
        }
        self.declared.append(self)

    def __getitem__(self, variant: str | Variant) -> Specialization:
        return self.specializations[variant]

    def __call__(self, blocks: int, threads: int, *arguments: object, shared: int = 0) -> None:
        self.specializations[()](blocks, threads, *arguments, shared=shared)


def compile_together(*patterns: str) -> None:
    """Compile in parallel the kernels that a job is about to launch.

    A pattern is the end of a name such as ``kmeans/seeding/take_step<DenseRows<float>>``, and ``*``
    stands for anything but a slash. Launches compile what they need anyway, so this only shortens
    the first call.
    """
    _compile_together(current_device(), patterns)


@functools.cache
def _compile_together(device: Device, patterns: tuple[str, ...]) -> None:
    runnable = (each for each in matching(patterns) if each.shared_bytes(device.limits) is not None)
    _compile_in_parallel(device, runnable)


def matching(patterns: Iterable[str]) -> list[Specialization]:
    ends = "|".join(re.escape(pattern).replace(r"\*", "[^/]*") for pattern in patterns)
    is_wanted = re.compile(f"/({ends})$").search
    declared = (each for kernel in Kernel.declared for each in kernel.specializations.values())
    return [each for each in declared if is_wanted(each.full_name)]


@contextmanager
def binding_together(device: Device) -> Iterator[None]:
    """Compile the kernels that are bound inside this at its end, in parallel."""
    waiting: list[Specialization] = []
    token = _waiting.set(waiting)
    try:
        yield
    finally:
        _waiting.reset(token)
    _compile_in_parallel(device, waiting)


def _compile_in_parallel(device: Device, kernels: Iterable[Specialization]) -> None:
    def compile_one(kernel: Specialization) -> None:
        with Scope(device):
            kernel.compiled_for(device)

    missing = dict.fromkeys(each for each in kernels if device not in each._launches)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(compile_one, missing))
