"""Makes ``import spconv`` give cukern's layers.

It puts a folder with a module of that name on `sys.path`, because multiprocessing hands that path
to the processes that it spawns, and an import hook would not reach them.
"""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from . import _conv_layers, _convolutions, _modules, _points, _poolings, _sequential, _tables
from ._indice_data import IndiceData
from ._tensor import SparseConvTensor
from ._windowed import ConvAlgo

_FOLDER = Path(__file__).parent / "_as_spconv"
#: The release whose interface this follows. Projects compare it to pick their code.
_VERSION = "2.3.8"


def install_as_spconv() -> None:
    """Make ``import spconv``, ``spconv.pytorch`` and their submodules give cukern's layers.

    Call it before importing a project that uses spconv. It holds in the processes that
    multiprocessing then starts, such as a data loader's workers. Models that were pickled with
    spconv load with cukern's layers.

    Raises
    ------
    RuntimeError
        If the real spconv has been imported already.

    Examples
    --------
    >>> import cukern.torch
    >>> cukern.torch.install_as_spconv()  # doctest: +SKIP
    >>> import spconv.pytorch as spconv  # doctest: +SKIP
    """
    first, last = _FOLDER / "first", _FOLDER / "last"
    imported = sys.modules.get("spconv")
    if imported is not None and getattr(imported, "__file__", None) != str(first / "spconv.py"):
        raise RuntimeError(
            "spconv has been imported already, and models may hold its layers. Call"
            " install_as_spconv() before anything imports it."
        )
    others = [each for each in sys.path if each not in (str(first), str(last))]
    sys.path[:] = [str(first), *others, str(last)]


def make_spconv() -> None:
    import cukern.torch

    exported = {name: getattr(cukern.torch, name) for name in cukern.torch.__all__}

    def names_in(*modules: Any) -> dict[str, Any]:
        return {name: exported[name] for each in modules for name in vars(each) if name in exported}

    modules = {
        "conv": names_in(_convolutions, _conv_layers),
        "core": {"SparseConvTensor": SparseConvTensor, "IndiceData": IndiceData},
        "functional": names_in(_tables),
        "identity": names_in(_modules),
        "modules": names_in(_modules, _sequential),
        "ops": {"ConvAlgo": ConvAlgo},
        "pool": names_in(_poolings),
        "tables": names_in(_tables),
        "utils": names_in(_points),
    }
    numbers = list(map(int, _VERSION.split(".")))
    _fill("spconv", __version__=_VERSION, SPCONV_VERSION_NUMBERS=numbers, ConvAlgo=ConvAlgo)
    _fill("spconv.constants", SPCONV_USE_DIRECT_TABLE=True)
    _fill("spconv.core", ConvAlgo=ConvAlgo)
    _fill("spconv.utils", **{f"Point2VoxelCPU{ndim}d": _points.Point2VoxelCPU for ndim in "1234"})
    _fill(
        "spconv.pytorch",
        **{name: each for names in modules.values() for name, each in names.items()},
    )
    for module, names in modules.items():
        _fill(f"spconv.pytorch.{module}", **names)


class Activation:
    """cumm's enum, of which each convolution that spconv pickled holds a value."""

    def __setstate__(self, value: int) -> None:
        self.value = value


def make_cumm() -> None:
    _fill("cumm")
    _fill("cumm.tensorview", Tensor=_points.HostArray, from_numpy=_points.HostArray)
    _fill("cumm.core_cc")
    _fill("cumm.core_cc.tensorview_bind", Activation=Activation)


def _fill(path: str, **names: Any) -> None:
    """Make a package that has these names, or add them to the module that is being imported."""
    parent, _, own = path.rpartition(".")
    if parent:
        sys.modules[path] = module_from_spec(ModuleSpec(path, None, is_package=True))
        setattr(sys.modules[parent], own, sys.modules[path])
    vars(sys.modules[path]).update(names, __path__=[])
