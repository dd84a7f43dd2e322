"""Arrays in and out, and compiling and launching kernels on the cuda and cpu devices."""

from .array import FLOAT_DTYPES, INT32, Array, DType, Shape
from .call import Call, begin_call
from .device import Device, Limits, Mailbox, ceil_div
from .interop import Origin, origin_of
from .kernel import Bound, Kernel, compile_together, in_parallel
from .scope import current_device, running_on

__all__ = [
    "FLOAT_DTYPES",
    "INT32",
    "Array",
    "Bound",
    "Call",
    "DType",
    "Device",
    "Kernel",
    "Limits",
    "Mailbox",
    "Origin",
    "Shape",
    "begin_call",
    "ceil_div",
    "compile_together",
    "current_device",
    "in_parallel",
    "origin_of",
    "running_on",
]
