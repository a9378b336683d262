"""The syntax of a range in a spec."""

from collections.abc import Mapping

RANGE_KINDS = ("choice", "uniform", "log", "int", "log_int")
RANGE_MODIFIERS = ("step", "default")


def get_range_kind(node: object) -> str | None:
    """The key of `RANGE_KINDS` that makes `node` a range; None if it is not one."""
    if not isinstance(node, Mapping):
        return None
    keys = [key for key in node if key not in RANGE_MODIFIERS]
    if len(keys) != 1 or keys[0] not in RANGE_KINDS:
        return None
    # {log: true, step: 5} is an ordinary mapping.
    return keys[0] if len(node) == 1 or isinstance(node[keys[0]], list | tuple) else None


def is_range(node: object) -> bool:
    return get_range_kind(node) is not None
