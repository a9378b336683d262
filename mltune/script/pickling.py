"""Sending the user's function to another process, though it be a lambda or of a notebook."""

import io
import sys
from contextlib import suppress
from importlib import import_module
from types import CodeType, FunctionType
from typing import Any

import cloudpickle


def _find_names(code: CodeType) -> set[str]:
    inner = (_find_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _resolve_lazy_imports(function: FunctionType) -> None:
    """Those that it uses. cloudpickle can send a module only once that has been imported."""
    names = _find_names(function.__code__)
    for name in names & function.__globals__.keys():
        with suppress(ImportError):
            eval(name, function.__globals__)
    for module in [name for name in list(sys.lazy_modules) if "." in name]:
        if names.issuperset(module.split(".")):  # as in `lazy import xml.sax`
            with suppress(ImportError):
                import_module(module)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            _resolve_lazy_imports(value)
        return super().reducer_override(value)


def pickle_function(function: object) -> bytes:
    _Pickler(buffer := io.BytesIO()).dump(function)
    return buffer.getvalue()
