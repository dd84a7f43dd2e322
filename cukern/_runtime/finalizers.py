"""Cleans up after a dropped object without swallowing Ctrl-C.

Python raises KeyboardInterrupt in whichever Python code is running, and ignores an exception in a
finalizer. So these finalizers, unlike `weakref.finalize`, run no Python code.
"""

import operator
import weakref
from collections.abc import Callable


class Finalizer:
    """Calls `action` when it is dropped. That must be a compiled function, or a partial of one."""

    __del__ = property(operator.attrgetter("_action"))

    def __init__(self, action: Callable[[], object], *held: object) -> None:
        self._action, self._held = action, held


_pending: dict[weakref.ref[object], Finalizer] = {}


def when_dropped(owner: object, finalizer: Finalizer) -> None:
    """Drop the finalizer along with `owner`. All that it holds is intact then, even in a cycle."""
    _pending[weakref.ref(owner, _pending.pop)] = finalizer
