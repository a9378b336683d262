"""Marks the functions that numba compiles. Only the compiler's process imports numba itself."""

from collections.abc import Callable
from typing import Any

COMPILED: list[Callable[..., Any]] = []


def compiled(function: Callable[..., Any]) -> Any:
    """Registers `function` for compilation. It must not allocate, reshape or raise."""
    COMPILED.append(function)
    return function
