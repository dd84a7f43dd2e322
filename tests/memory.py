"""Counts the device memory that cukern's arrays hold."""

import gc
import re
import weakref
from contextlib import contextmanager

import pytest

from cukern._runtime import running_on


class Memory:
    peak = live = 0

    def add(self, nbytes):
        self.live += nbytes
        self.peak = max(self.peak, self.live)

    def held(self):
        gc.collect()
        return self.live


class Owner:
    """Stands in for an allocation's owner, which may not take a weak reference itself."""

    def __init__(self, owner):
        self.owner = owner
        self.ptr = getattr(owner, "ptr", None)

    def __add__(self, offset):
        return self.owner + offset


@contextmanager
def watching_memory():
    with running_on() as device:
        memory, allocate = Memory(), type(device).allocate

    def counted(self, nbytes):
        pointer, real = allocate(self, nbytes)
        memory.add(nbytes)
        weakref.finalize(owner := Owner(real), memory.add, -nbytes)
        return pointer, owner

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(device), "allocate", counted)
        yield memory


def least_memory(call):
    """Return the `max_memory` that ``call(max_memory)`` says that it needs."""
    with pytest.raises(ValueError, match="max_memory") as caught:
        call(1)
    return int(re.search(r"at least ([\d,]+),", str(caught.value))[1].replace(",", ""))
