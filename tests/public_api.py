"""Lists what is public: the names that our packages export, and their classes' own members."""

import importlib
import importlib.util
import inspect
import pkgutil

import cukern

HAS_TORCH = importlib.util.find_spec("torch") is not None
PACKAGES = [
    "cukern",
    *(
        f"cukern.{name}"
        for _, name, is_package in pkgutil.iter_modules(cukern.__path__)
        if is_package and not name.startswith("_") and (HAS_TORCH or name != "torch")
    ),
]


def exports():
    """Return each exported object by its dotted name."""
    modules = map(importlib.import_module, PACKAGES)
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in modules
        for name in module.__all__
    }


def members(kind):
    """Return the public methods and properties that we wrote for a class or for its bases."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("cukern")]
    found = {
        name: getattr(kind, name)
        for base in ours
        for name in vars(base)
        if not name.startswith("_")
    }
    return {
        name: member
        for name, member in sorted(found.items())
        if isinstance(member, property) or getattr(member, "__module__", "").startswith("cukern")
    }


def functions():
    """Return every public function and method, under the name of its own package."""
    found = {}
    for name, value in exports().items():
        if inspect.isfunction(value):
            found[name] = value
        elif inspect.isclass(value) and name.count(".") > 1:
            methods = members(value).items()
            found |= {f"{name}.{own}": method for own, method in methods if callable(method)}
    return found
