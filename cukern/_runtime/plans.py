"""Caches the plans of layers: their checked shapes, chosen tiles and bound launches."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Planner = TypeVar("Planner", bound=Callable[..., Any])

_caches: list[Any] = []


def cached_plan(make: Planner) -> Planner:
    """Keep the latest results of a pure function of shapes. They must hold no device memory."""
    _caches.append(cached := functools.lru_cache(maxsize=1024)(make))
    return cast(Planner, cached)


def clear_plans() -> None:
    """Forget them all, so that a test can change how tiles are chosen."""
    for cache in _caches:
        cache.cache_clear()
