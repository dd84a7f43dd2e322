"""Swaps the body of a function, so that every name that is already bound to it follows."""

import functools
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def replace_body(owner: Any, name: str, wrap: Callable[[Function], Function]) -> Callable[[], None]:
    """Make a module's or a class's function run ``wrap(body)``. Return what undoes that.

    scikit-learn's decorators keep the body in a closure. Replacing it there leaves their checks of
    parameters and their `set_output` around it. A method without any is replaced on its class.
    """
    body, store = vars(owner)[name], functools.partial(setattr, owner, name)
    while hasattr(body, "__wrapped__"):
        cell = next(cell for cell in body.__closure__ if cell.cell_contents is body.__wrapped__)
        body, store = body.__wrapped__, functools.partial(setattr, cell, "cell_contents")
    store(functools.wraps(body)(wrap(body)))
    return functools.partial(store, body)
