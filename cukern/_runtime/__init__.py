"""Arrays in and out, and compiling and launching kernels on the cuda and cpu devices."""

from .array import Array
from .device import Device, Limits, Mailbox
from .interop import Origin, origin_of
from .kernel import Kernel, compile_together
from .scope import current_device, running_on

__all__ = [
    "Array",
    "Device",
    "Kernel",
    "Limits",
    "Mailbox",
    "Origin",
    "compile_together",
    "current_device",
    "origin_of",
    "running_on",
]
