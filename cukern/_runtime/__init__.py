"""Arrays in and out, and compiling and launching kernels on the cuda and cpu devices."""

from .array import FLOAT_DTYPES, Array
from .call import Call, begin_call
from .device import Device, Limits, Mailbox
from .interop import Origin, origin_of
from .kernel import Bound, Kernel, compile_together
from .scope import current_device, running_on

__all__ = [
    "FLOAT_DTYPES",
    "Array",
    "Bound",
    "Call",
    "Device",
    "Kernel",
    "Limits",
    "Mailbox",
    "Origin",
    "begin_call",
    "compile_together",
    "current_device",
    "origin_of",
    "running_on",
]
