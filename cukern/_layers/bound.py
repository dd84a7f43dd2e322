"""The base of what users hold between calls in a device's memory."""

from typing import ClassVar, NoReturn, Self


class DeviceBound:
    """It never changes, so a copy is itself, and it means nothing to another process."""

    #: What to do instead of pickling it.
    _remedy: ClassVar[str]

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"A {type(self).__name__} cannot be pickled. {self._remedy}")
