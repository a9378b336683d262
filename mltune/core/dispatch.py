"""Single dispatch on classes that need not be imported."""

from collections.abc import Callable
from typing import Any


class LazyDispatch[Result]:
    """Like `functools.singledispatch`, but a class is registered by its "module:class" reference.

    A command thus imports the code of only the kind of objective that it runs.
    """

    def __init__(self, default: Callable[..., Result]) -> None:
        self._default = default
        self._implementations: dict[str, Callable[..., Result]] = {}

    def register(self, reference: str) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
        def add_implementation(function: Callable[..., Result]) -> Callable[..., Result]:
            self._implementations[reference] = function
            return function

        return add_implementation

    def __call__(self, value: object, /, *arguments: Any, **keywords: Any) -> Result:
        references = (f"{base.__module__}:{base.__qualname__}" for base in type(value).__mro__)
        function = next(filter(None, map(self._implementations.get, references)), self._default)
        return function(value, *arguments, **keywords)
