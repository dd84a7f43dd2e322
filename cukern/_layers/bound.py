"""The base class of objects that users keep between calls, and that own device memory."""

from typing import ClassVar, NoReturn, Self


class DeviceBound:
    """Immutable, so a copy is the same object. It cannot be pickled."""

    #: What to do instead of pickling it.
    _remedy: ClassVar[str]

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"A {type(self).__name__} cannot be pickled. {self._remedy}")
