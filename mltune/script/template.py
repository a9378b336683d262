"""A command with `{name}` placeholders. It is split into arguments once; no shell runs."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import KeyPath, suggest_name
from mltune.core.types import Json

BUILT_IN = ("budget", "checkpoint", "config", "worker", "trial", "seed", "args", "overrides")
_FIELD = re.compile(r"\{\{|\}\}|\{\*?([A-Za-z_][\w.-]*)\}")
_MULTIPLE_ARGUMENTS = re.compile(r"(?<!\{)\{(?:\*[\w.-]+|args|overrides)\}")
_EXPRESSION = re.compile(r"(?<![{$])\{([A-Za-z_][\w.]*)(?:\s*[*/+%][^{}]*|:[\d.]*[defg])\}")
_SHELL_OPERATORS = {"|", "||", "&&", ";", ">", ">>", "<", "2>&1", "&"}


def split_command(command: str | Sequence[str], key: KeyPath) -> list[str]:
    if not isinstance(command, str):
        argv = list(command)
    else:
        try:
            argv = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
        except ValueError as error:
            raise SpecKeyError(
                key, f"{error}. Close the quote, or give a list of arguments."
            ) from None
        if operators := _SHELL_OPERATORS.intersection(argv):
            message = (
                f"no shell runs, so `{min(operators)}` would be an argument. Put it in a script."
            )
            raise SpecKeyError(key, message)
    if not argv:
        raise SpecKeyError(
            key, "this is empty. Give a command, such as `python train.py --lr {lr}`."
        )
    return argv


def find_placeholders(argv: Sequence[str]) -> set[str]:
    return {name for argument in argv for name in _FIELD.findall(argument) if name}


def validate_placeholders(argv: Sequence[str], keys: Sequence[str], key: KeyPath) -> None:
    _validate_expansions(argv, keys, key)
    for argument in argv:
        for match in _EXPRESSION.finditer(argument):
            if match[1] in keys:
                raise SpecKeyError(
                    key,
                    f"{match[0]} is an expression, but a placeholder is only a key, such as "
                    f"{{{match[1]}}}. Compute the value in the script, or double the braces.",
                )
    for name in sorted(find_placeholders(argv) - {*BUILT_IN, *keys}):
        message = f"{{{name}}} is no key of `space`. {suggest_name(name, [*keys, *BUILT_IN])}"
        raise SpecKeyError(key, f"{message} For a plain brace, write two.")


def flatten_config(config: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Every value by its dotted path, including sections."""
    for name, value in config.items():
        yield f"{prefix}{name}", value
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{name}.")


def _validate_expansions(argv: Sequence[str], keys: Sequence[str], key: KeyPath) -> None:
    for argument in argv:
        for field in _MULTIPLE_ARGUMENTS.findall(argument):
            if field[1:-1] not in keys and (
                field != argument or key[-1] not in ("command", "test")
            ):
                message = f"{field} gives several arguments, so it must be a separate argument"
                raise SpecKeyError(key, f"{message}; found {argument!r}.")


def format_value(value: object) -> str:
    return str(value) if isinstance(value, str | os.PathLike) else json.dumps(value)


def fill_placeholders(argument: str, values: Json) -> str:
    """An inactive key, which belongs to another option of a choice, gives an empty string."""

    def format_match(match: re.Match[str]) -> str:
        return format_value(values.get(match[1], "")) if match[1] else match[0][0]

    return _FIELD.sub(format_match, argument)
