"""The base of what users hold between calls in a device's memory."""

from typing import NoReturn, Self


class DeviceBound:
    """It never changes, so a copy is itself, and it means nothing to another process."""

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"A {type(self).__name__} cannot be pickled. Store what it was made from, and"
            " make it again."
        )
