"""Keeps signatures.txt, the public names with their parameters and defaults.

Usage: PYTHONPATH=tests python -m compatibility.signatures

That adds what is new. It refuses a change that would break a program.
"""

import dataclasses
import inspect
from enum import Enum
from inspect import Parameter
from pathlib import Path

import public_api

SNAPSHOT = Path(__file__).with_suffix(".txt")
_POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
_OPEN = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def current():
    """Return each name's parameters as text, which is empty for what is not called."""
    found = {}
    for name, value in public_api.exports().items():
        found[name] = _parameters(value)
        if inspect.isclass(value) and name.count(".") > 1:
            found |= _members(name, value)
    for name, function in public_api.functions().items():
        if (kind := _returned_type(function)) and kind not in public_api.exports().values():
            found |= _members(f"{name}->", kind)
    return found


def recorded():
    lines = (line.partition("(") for line in SNAPSHOT.read_text().splitlines())
    return {
        name: bracket + rest
        for name, bracket, rest in lines
        if public_api.HAS_TORCH or not name.startswith("cukern.torch")
    }


def breaks(old, new):
    """Say how a call that `old` parameters took would fail, or change, with `new` ones."""
    if old == new or not old:
        return []
    if not new:
        return ["it cannot be called"]
    old, new = (
        inspect.signature(eval(f"lambda {text[1:-1]}: 0")).parameters for text in (old, new)
    )
    faults = [
        f"{name} is new and has no default"
        for name, added in new.items()
        if name not in old and added.default is added.empty and added.kind not in _OPEN
    ]
    for place, (name, was) in enumerate(old.items()):
        if name not in new:
            faults.append(f"{name} is gone")
        elif was.default is not was.empty and repr(new[name].default) != repr(was.default):
            faults.append(f"{name} has another default")
        elif new[name].kind not in (was.kind, Parameter.POSITIONAL_OR_KEYWORD) or (
            was.kind in _POSITIONAL and list(new).index(name) != place
        ):
            faults.append(f"{name} has moved")
    return faults


def all_breaks():
    now = current()
    found = {
        name: breaks(old, now[name]) if name in now else ["it is gone"]
        for name, old in recorded().items()
    }
    return {name: faults for name, faults in found.items() if faults}


def _parameters(value):
    if not callable(value) or _is_made_elsewhere(value):
        return ""
    parameters = inspect.signature(value).parameters.values()
    if any(each.name.startswith("_") for each in parameters):  # Users do not construct it.
        return ""
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def _is_made_elsewhere(value):
    """Say whether Python or torch constructs this class, with parameters that vary by version."""
    if not inspect.isclass(value):
        return False
    maker = next(kind for kind in value.__mro__ if {"__init__", "__new__"} & vars(kind).keys())
    return issubclass(value, Enum) or not maker.__module__.startswith("cukern")


def _members(prefix, kind):
    fields = (
        [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )
    members = dict.fromkeys(name for name in fields if not name.startswith("_"))
    members |= public_api.members(kind)
    found = {f"{prefix}.{name}": _parameters(member) for name, member in members.items()}
    # A named tuple may be unpacked, so the order and the number of its fields count.
    return found | ({f"{prefix}[{', '.join(kind._fields)}]": ""} if issubclass(kind, tuple) else {})


def _returned_type(function):
    kind = inspect.signature(function).return_annotation
    return kind if inspect.isclass(kind) and kind.__module__.startswith("cukern") else None


def main():
    if not public_api.HAS_TORCH:
        raise SystemExit("This needs torch, to see cukern.torch.")
    if found := all_breaks():
        raise SystemExit(f"These changes would break programs: {found}")
    SNAPSHOT.write_text("".join(f"{name}{text}\n" for name, text in sorted(current().items())))


if __name__ == "__main__":
    main()
