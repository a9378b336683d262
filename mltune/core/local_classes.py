"""Estimator classes that cannot be imported, such as those of a notebook.

A class is registered here under a name that includes a hash of its code, so that a changed class
starts a new run. A saved model loads in any process that defines the same class.
"""

import re
import sys

from mltune.core.exceptions import SpecKeyError
from mltune.core.user_code import hash_function

# Specs, run identities and saved models contain this module name, so it is part of the format.
MODULE_NAME = "mltune.models.given"
sys.modules[MODULE_NAME] = sys.modules[__name__]

_classes: dict[str, type] = {}


def register_class(estimator_type: type) -> str:
    """Returns an importable name for the class, and registers it if it has none."""
    module = sys.modules.get(estimator_type.__module__)
    if (
        estimator_type.__module__ != "__main__"
        and getattr(module, estimator_type.__qualname__, None) is estimator_type
    ):
        return f"{estimator_type.__module__}.{estimator_type.__qualname__}"
    name = f"{estimator_type.__name__}_{hash_function(estimator_type)[:8]}"
    if name not in _classes or _classes[name].__base__ is not estimator_type:
        _classes[name] = type(name, (estimator_type,), {"__module__": MODULE_NAME})
    return f"{MODULE_NAME}.{name}"


def __getattr__(name: str) -> type:
    if not re.fullmatch(r"\w+_[0-9a-f]{8}", name):  # pickle probes every module for other names
        raise AttributeError(name)
    class_name = name.rpartition("_")[0]
    estimator_type = getattr(sys.modules["__main__"], class_name, None)
    if name not in _classes and isinstance(estimator_type, type) and hasattr(estimator_type, "fit"):
        register_class(estimator_type)
    if name not in _classes:
        raise SpecKeyError(
            ("model", "class"),
            f"{class_name} was defined in a notebook or a script. Define it here, unchanged; or "
            "move it into a module and train again.",
        )
    return _classes[name]
