"""Reads a kernel's C signature, then checks and packs Python arguments for it.

A parameter is a scalar, a pointer, or a struct of those. A struct is given as any object that has
its fields as attributes; the fields must come first in the struct, one to a statement.
"""

import ctypes
import re
import struct
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import ml_dtypes
import numpy as np

from .array import Array

_SCALARS = {"bool": "?", "int": "i", "int64_t": "q", "float": "f", "double": "d"}
_ELEMENTS = {
    name: np.dtype(dtype)
    for name, dtype in {
        "Half": np.float16,
        "BFloat16": ml_dtypes.bfloat16,
        "float": np.float32,
        "double": np.float64,
        "int": np.int32,
        "int64_t": np.int64,
        "uint8_t": np.uint8,
        "uint16_t": np.uint16,
        "uint32_t": np.uint32,
        "uint64_t": np.uint64,
    }.items()
}
_C_NAMES = {dtype: name for name, dtype in _ELEMENTS.items()}

_TEMPLATE = r"(?:template <([^>]*)>\s*)?"
_DECLARATION = re.compile(r"\s*(const )?(\w+)(?:<(.+)>)?(\*?) (\w+)\s*")


def c_name(dtype: np.dtype[Any]) -> str:
    """Spell a dtype as kernels do."""
    return _C_NAMES[dtype]


@dataclass(frozen=True, slots=True)
class _Leaf:
    """A scalar or a pointer, at `path` within the parameter number `index`."""

    index: int
    path: str
    code: str
    element: np.dtype[Any] | None = None
    alignment: int = 1
    written: bool = False


class ArgumentTable:
    """Arguments as a launch takes them: `address` is that of one pointer to each."""

    def __init__(self, size: int, offsets: Sequence[int]) -> None:
        self.buffer = (ctypes.c_uint64 * (size // 8 + 1))()
        #: The same memory, which is quicker to write this way.
        self.words = memoryview(self.buffer).cast("B").cast("Q")
        start = ctypes.addressof(self.buffer)
        self._pointers = (ctypes.c_void_p * len(offsets))(*(start + offset for offset in offsets))
        self.address = ctypes.addressof(self._pointers)


class Signature:
    def __init__(self, source: str, name: str, arguments: Sequence[str]) -> None:
        self._name = name
        self._source = re.sub(r"//.*", "", source)
        bounds = r"(?:__launch_bounds__\([^;{]*?\)\s+)?"
        found = re.search(rf"{_TEMPLATE}__global__ void\s+{bounds}{name}\(([^)]*)\)", self._source)
        if not found:
            raise ValueError(f"The source has no kernel named {name}.")
        self.size_checks = ""
        self._leaves: list[_Leaf] = []
        self._format = "="
        self._offsets = []
        for index, declaration in enumerate(filter(None, found[2].split(","))):
            self._align(8)
            self._offsets.append(self._size)
            self._add(index, "", _substitute(declaration, found[1], arguments))
        self._packer = struct.Struct(self._format)
        # From the last, so that spreading one's fields does not move the others.
        readers = ((index, self._reader(index)) for index in reversed(range(len(self._offsets))))
        self._structs = [(index, read) for index, read in readers if read]
        self._pointers = [
            (position, leaf)
            for position, leaf in enumerate(self._leaves)
            if leaf.element is not None
        ]
        self._per_thread = threading.local()

    @property
    def takes_float64(self) -> bool:
        return any(leaf.code == "d" or leaf.element == np.float64 for leaf in self._leaves)

    def pack(self, arguments: Sequence[object], device: str) -> ArgumentTable:
        """Return the packed arguments.

        The table belongs to the calling thread, and is good until it calls again.
        """
        if len(arguments) != len(self._offsets):
            expected = len(self._offsets)
            raise TypeError(f"{self._name} takes {expected} arguments, got {len(arguments)}.")
        values = list(arguments)
        for index, read in self._structs:
            values[index : index + 1] = read(values[index])
        for position, leaf in self._pointers:
            array = values[position]
            values[position] = 0 if array is None else self._address(leaf, array, device)
        table = self._table()
        try:
            self._packer.pack_into(table.buffer, 0, *values)
        except (struct.error, OverflowError):
            self._name_bad_scalar(values)
            raise
        return table

    def packer_after(self, fixed: Sequence[object], device: str) -> Callable[[Sequence[Any]], int]:
        """Pack the last arguments now, and return what adds the leading pointers and counts.

        That gives the address of a table, which is good until its thread calls it again.
        """
        count = len(self._offsets) - len(fixed)
        leaves = self._leaves[:count]
        if any(leaf.code not in "Qi" or "." in leaf.path for leaf in leaves):
            raise TypeError(f"{self._name}: only leading pointers and ints may be left unbound.")
        blanks = (0 if leaf.element is None else None for leaf in leaves)
        packed = bytes(self.pack([*blanks, *fixed], device).buffer)
        checks = [(leaf.element, not leaf.written, leaf.alignment) for leaf in leaves]
        per_thread = threading.local()

        def pack(arrays: Sequence[Any]) -> int:
            try:
                table: ArgumentTable = per_thread.table
            except AttributeError:
                table = per_thread.table = ArgumentTable(self._packer.size, self._offsets)
                ctypes.memmove(table.buffer, packed, len(packed))
            if len(arrays) != count:
                raise TypeError(f"{self._name} takes {count} arrays, got {len(arrays)}.")
            words = table.words
            for index, array in enumerate(arrays):
                element, only_read, alignment = checks[index]
                if element is None:
                    if type(array) is not int or not 0 <= array < 2**31:
                        raise TypeError(
                            f"{self._name}: {leaves[index].path} must be a count, got {array!r}."
                        )
                    words[index] = array
                elif array is None:
                    words[index] = 0
                elif (
                    type(array) is Array
                    and array.dtype is element
                    and array.device == device
                    and (only_read or array.writable)
                    and not array.pointer % alignment
                ):
                    words[index] = array.pointer
                else:
                    words[index] = self._address(leaves[index], array, device)
            return table.address

        return pack

    def _table(self) -> ArgumentTable:
        try:
            table: ArgumentTable = self._per_thread.table
        except AttributeError:
            table = self._per_thread.table = ArgumentTable(self._packer.size, self._offsets)
        return table

    def _reader(self, index: int) -> Callable[[object], tuple[object, ...]] | None:
        """Return what fetches the fields of a parameter that is a struct."""
        fields = [leaf.path.partition(".")[2] for leaf in self._leaves if leaf.index == index]
        if not fields[0]:
            return None
        read = attrgetter(*fields)
        return read if len(fields) > 1 else lambda argument: (read(argument),)

    def _address(self, leaf: _Leaf, array: object, device: str) -> int:
        if not isinstance(array, Array):
            problem = f"must be a device array, got {type(array).__name__}"
        elif array.dtype is not leaf.element and array.dtype != leaf.element:
            problem = f"must be {leaf.element}, got {array.dtype}"
        elif array.device != device:
            problem = f"must be on {device}, got {array.device}"
        elif leaf.written and not array.writable:
            problem = "is written to, but got a read-only array"
        elif array.pointer % leaf.alignment:
            problem = f"must be aligned to {leaf.alignment} bytes"
        else:
            return array.pointer
        raise TypeError(f"{self._name}: {leaf.path} {problem}.")

    def _name_bad_scalar(self, values: list[object]) -> None:
        for leaf, value in zip(self._leaves, values, strict=True):
            try:
                struct.pack("=" + leaf.code, value)
            except (struct.error, OverflowError):
                wanted = np.dtype(leaf.code).name
                raise TypeError(
                    f"{self._name}: {leaf.path} must fit {wanted}, got {value!r}."
                ) from None

    @property
    def _size(self) -> int:
        return struct.calcsize(self._format)

    def _align(self, alignment: int) -> None:
        self._format += "x" * (-self._size % alignment)

    def _add(self, index: int, prefix: str, declaration: str) -> None:
        parsed = _DECLARATION.fullmatch(declaration)
        if not parsed:
            raise ValueError(f"{self._name} has a parameter that cannot be read: {declaration!r}.")
        const, kind, arguments, pointer, name = parsed.groups()
        if pointer:
            element = _ELEMENTS[arguments if kind == "Vec8" else kind]
            alignment = element.itemsize * (8 if kind == "Vec8" else 1)
            leaf = _Leaf(index, prefix + name, "Q", element, alignment, written=not const)
        elif kind in _SCALARS:
            leaf = _Leaf(index, prefix + name, _SCALARS[kind])
        else:
            self._add_struct(index, f"{prefix}{name}.", kind, arguments)
            return
        self._align(struct.calcsize(leaf.code))
        self._format += leaf.code
        self._leaves.append(leaf)

    def _add_struct(self, index: int, prefix: str, kind: str, arguments: str | None) -> None:
        found = re.search(rf"{_TEMPLATE}\bstruct {kind} \{{([^{{}}(]*);", self._source)
        if not found:
            raise ValueError(f"{self._name} takes a {kind}, which is not a struct of plain fields.")
        self._align(8)
        start, first_leaf = self._size, len(self._leaves)
        for field in found[2].split(";"):
            self._add(index, prefix, _substitute(field, found[1], (arguments or "").split(", ")))
        self._align(max(struct.calcsize(leaf.code) for leaf in self._leaves[first_leaf:]))
        spelled = f"{kind}<{arguments}>" if arguments else kind
        self.size_checks += f"static_assert(sizeof({spelled}) == {self._size - start});\n"
        if prefix.count(".") > 1:
            self.size_checks += f"static_assert(alignof({spelled}) == 8);\n"


def _substitute(text: str, parameters: str | None, arguments: Sequence[str]) -> str:
    """Replace the names in a template's parameter list by its arguments."""
    if not parameters:
        return text
    names = [parameter.split()[-1] for parameter in parameters.split(",")]
    values = dict(zip(names, arguments, strict=True))
    return re.sub(r"\w+", lambda word: values.get(word[0], word[0]), text)
