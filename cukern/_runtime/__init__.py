"""Arrays in and out, and compiling and launching kernels on the cuda and cpu devices."""

from .array import FLOAT32, FLOAT64, FLOAT_DTYPES, INT32, UINT8, Array, DType, Shape
from .call import Call, Parts
from .device import Device, Limits, Mailbox, ceil_div, power_of_two_above, round_up
from .interop import Origin, origin_of
from .kernel import Bound, Kernel, binding_together, compile_together
from .libraries import begin_call
from .locks import cached_property, fork_safe_lock
from .plans import cached_plan, clear_plans
from .progress import progress_bar
from .scope import current_device, running_on
from .sharing import SharedMemory

__all__ = [
    "FLOAT32",
    "FLOAT64",
    "FLOAT_DTYPES",
    "INT32",
    "UINT8",
    "Array",
    "Bound",
    "Call",
    "DType",
    "Device",
    "Kernel",
    "Limits",
    "Mailbox",
    "Origin",
    "Parts",
    "Shape",
    "SharedMemory",
    "begin_call",
    "binding_together",
    "cached_plan",
    "cached_property",
    "ceil_div",
    "clear_plans",
    "compile_together",
    "current_device",
    "fork_safe_lock",
    "origin_of",
    "power_of_two_above",
    "progress_bar",
    "round_up",
    "running_on",
]
