"""Says what is installed and which device is in use."""

import platform

from ._runtime.cpu.compiler import find_compiler
from ._runtime.cuda.setup import CUPY_WHEELS, installed_versions
from ._runtime.scope import choice, select_device
from ._version import __version__

_PACKAGES = ("numpy", "scipy", "scikit-learn", "ml_dtypes")


def device_report() -> dict[str, str]:
    """The device is "none" if no kernel can run."""
    reasons = []
    try:
        kind, reason = choice()
        reasons.append(reason)
        if kind == "cpu":
            find_compiler()
    except (RuntimeError, ValueError) as error:
        return {"device": "none", "because": " ".join([*reasons, str(error)])}
    name = kind if kind == "cpu" else f"{(gpu := select_device()).name}, {gpu.description}"
    return {"device": name, "because": reason}


def show_versions() -> None:
    """Print the device in use and why, and the versions of cukern and what it builds on.

    Examples
    --------
    >>> import cukern
    >>> cukern.show_versions()  # doctest: +ELLIPSIS
    device...
    """
    rows = {**device_report(), "cukern": __version__, "python": platform.python_version()}
    rows |= installed_versions(*_PACKAGES, *CUPY_WHEELS, "torch")
    for name, value in rows.items():
        print(f"{name:14}{value}")
