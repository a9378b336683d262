"""Expanding a command's placeholders into the arguments of one trial."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from mltune.core.types import Json
from mltune.script.template import fill_placeholders, flatten_config, format_value
from mltune.tuning.space import Space

ARGS = "args"
OVERRIDES = "overrides"
_PLACEHOLDER_ARGUMENT = re.compile(r"\{(\*?)([A-Za-z_][\w.-]*)\}")
_ASSIGNMENT = re.compile(r"[^={}\s]+=\{([A-Za-z_][\w.-]*)\}")
_OPTION = re.compile(r"--?[A-Za-z][^={}]*")
_UNQUOTED_OVERRIDE = re.compile(r"[\w./+@-]+")


def find_flag_keys(space: Space) -> set[str]:
    """Keys whose values are options themselves, as in `{choice: ["--augment", ""]}`."""
    return {
        name
        for point in space.iter_corners()
        for name, value in flatten_config(space.to_config(point))
        for text in (value if isinstance(value, list) else [value])
        if isinstance(text, str) and text.startswith("-")
    }


def build_argv(
    arguments: Sequence[str],
    values: Json,
    config: Json,
    explicit_keys: Collection[str],
    flag_keys: Collection[str] = (),
) -> list[str]:
    """`{args}` and `{overrides}` give the keys of `config` that are not among `explicit_keys`."""
    remaining = dict(_find_remaining(config, explicit_keys))
    argv: list[str] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if field := _PLACEHOLDER_ARGUMENT.fullmatch(argument):
            is_expanded = bool(field[1])
            name = field[2]
            if name in (ARGS, OVERRIDES) and name not in values:
                argv += _format_options(remaining) if name == ARGS else _format_overrides(remaining)
                continue
            has_option = name not in flag_keys and bool(_OPTION.fullmatch(previous))
            arguments = _expand_value(values.get(name, ""), is_expanded, has_option)
            if has_option and not arguments:
                argv.pop()
            argv += arguments
        elif not _is_omitted_assignment(argument, values):
            argv.append(fill_placeholders(argument, values))
    return argv


def _expand_value(value: object, is_expanded: bool, has_option: bool) -> list[str]:
    if value == "" or (value is None and (has_option or is_expanded)):
        return []
    items = value if is_expanded and isinstance(value, list) else [value]
    return [format_value(item) for item in items]


def _is_omitted_assignment(argument: str, values: Json) -> bool:
    """`key=null` is meaningful to Hydra, but `--key=null` is not to argparse."""
    if (assignment := _ASSIGNMENT.fullmatch(argument)) is None:
        return False
    value = values.get(assignment[1], "")
    return value == "" or (value is None and argument.startswith("-"))


def _find_remaining(
    config: Mapping[str, object], explicit_keys: Collection[str], prefix: str = ""
) -> Iterator[tuple[str, object]]:
    for key, value in config.items():
        if (name := f"{prefix}{key}") in explicit_keys:
            continue
        if isinstance(value, Mapping):
            yield from _find_remaining(value, explicit_keys, f"{name}.")
        else:
            yield name, value


def _format_options(values: Mapping[str, object]) -> Iterator[str]:
    for name, value in values.items():
        option = name if name.startswith("-") else f"--{name}"
        if value is True:
            yield option
        elif value is None or value is False or value in ("", []):
            continue
        elif isinstance(value, list):
            yield option
            yield from map(format_value, value)
        elif (text := format_value(value)).startswith("-"):  # it would be parsed as an option
            yield f"{option}={text}"
        else:
            yield from (option, text)


def _format_overrides(values: Mapping[str, object]) -> Iterator[str]:
    return (f"{name}={_format_override(value)}" for name, value in values.items())


def _format_override(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_format_override, value))}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}:{_format_override(item)}' for key, item in value.items())}}}"
    if isinstance(value, str) and _UNQUOTED_OVERRIDE.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False)
