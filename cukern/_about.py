"""Says what is installed and which device is in use."""

import platform
from importlib import metadata

from ._runtime.scope import choice, select_device
from ._version import __version__

_PACKAGES = ("numpy", "scipy", "scikit-learn", "ml_dtypes")
_OPTIONAL = ("cupy-cuda12x", "cupy-cuda13x", "cupy", "torch")


def device_report() -> dict[str, str]:
    try:
        kind, reason = choice()
    except (RuntimeError, ValueError) as error:
        return {"device": "none", "because": str(error)}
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
    for package in _PACKAGES + _OPTIONAL:
        try:
            rows[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    for name, value in rows.items():
        print(f"{name:14}{value}")
