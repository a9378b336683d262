"""Checks of a script's spec against its space, its files and its programs."""

import ast
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import KeyPath, format_key_path, format_list
from mltune.script.arguments import ARGS, OVERRIDES
from mltune.script.config_template import render_template
from mltune.script.interpreter import parse_python_command
from mltune.script.options import ObjectiveOptions
from mltune.script.template import (
    find_placeholders,
    flatten_config,
    split_command,
    validate_placeholders,
)
from mltune.tuning.space import Space

_COMMAND_KEY = ("objective", "command")
_PRELOAD_KEY = ("objective", "preload")


def validate_objective(options: ObjectiveOptions, space: Space) -> set[str]:
    """Returns the placeholders that the command receives."""
    configs = [space.to_config(point) for point in space.iter_corners()]
    keys = list(dict.fromkeys(name for config in configs for name, _ in flatten_config(config)))
    variables = list(options.env.values())
    validate_placeholders(variables, keys, ("objective", "env"))
    if options.test is not None:
        validate_placeholders(
            split_command(options.test, ("objective", "test")), keys, ("objective", "test")
        )
    if options.preload and not hasattr(os, "fork"):
        raise SpecKeyError(
            _PRELOAD_KEY, "this requires fork(), which this system lacks. Remove it."
        )
    if options.command is None:
        _validate_function(options)
        return set()
    argv = split_command(options.command, _COMMAND_KEY)
    validate_placeholders(argv, keys, _COMMAND_KEY)
    for name, source in (options.metrics or {}).items():
        validate_placeholders([source.file or ""], keys, ("objective", "metrics", name, "file"))
    if not find_placeholders(argv[:1]):
        _validate_program(argv[0], options, _COMMAND_KEY)
    if options.python is not None:
        message = "this applies to `function`. Name the interpreter in `command` instead."
        raise SpecKeyError(("objective", "python"), message)
    if options.preload:
        _validate_preload(argv, options)
    fields = find_placeholders([*argv, *variables])
    if options.template is not None:
        if "config" not in fields:
            raise SpecKeyError(_COMMAND_KEY, "add {config}, the path of the filled `template`.")
        render_template(Path(options.folder or ".", options.template), configs[0])
    _validate_keys_are_passed(space, fields, keys)
    return fields


def _validate_function(options: ObjectiveOptions) -> None:
    if find_placeholders(list(options.env.values())) - {"worker"}:
        raise SpecKeyError(
            ("objective", "env"), "with `function`, the only placeholder is {worker}."
        )
    for key in ("metrics", "template"):
        if getattr(options, key) is not None:
            raise SpecKeyError(("objective", key), "this applies to `command`, not to `function`.")
    if options.python is not None:
        _validate_program(options.python, options, ("objective", "python"))
    if options.preload:
        _validate_import_order(str(options.function).rpartition(":")[0], options)


def _validate_program(program: str, options: ObjectiveOptions, key: KeyPath) -> None:
    path = os.path.join(options.folder or ".", program) if os.path.dirname(program) else program
    if not shutil.which(path, path=options.env.get("PATH")):
        hint = "Put variables under `env`." if "=" in program else "Check its name, and the PATH."
        raise SpecKeyError(key, f"there is no program `{program}` that can be run. {hint}")


def _validate_keys_are_passed(space: Space, fields: set[str], keys: Sequence[str]) -> None:
    if fields & ({"config", ARGS, OVERRIDES} - set(keys)):
        return
    passed = fields | {field.split(".")[0] for field in fields}
    if unused := [axis.path for axis in space.axes if axis.path and axis.path[0] not in passed]:
        message = f"it is never given {format_list(dict.fromkeys(map(format_key_path, unused)))}"
        remedy = f"Add {{{unused[0][0]}}} to it, or {{args}} or {{config}} for all keys."
        raise SpecKeyError(_COMMAND_KEY, f"{message}. {remedy}")


def _validate_preload(argv: Sequence[str], options: ObjectiveOptions) -> None:
    command = parse_python_command(argv)
    if command is None or find_placeholders([*command.interpreter, command.argv[0]]):
        message = "this requires a command like `python train.py` or `python -m package`"
        raise SpecKeyError(_PRELOAD_KEY, f"{message}; found `{' '.join(argv[:2])}`.")
    _validate_import_order(command.argv[0], options)


def _validate_import_order(script: str, options: ObjectiveOptions) -> None:
    """A variable that the script sets before an import would come too late for a preloaded one."""
    statements = []
    with suppress(OSError, SyntaxError, ValueError):
        statements = ast.parse(Path(options.folder or ".", script).read_bytes()).body
    packages = {name.partition(".")[0] for name in options.preload or ()}
    variables: list[str] = []
    for statement in statements:
        variables += [name for name in _find_set_variables(statement) if name not in options.env]
        if variables and (imported := packages & _find_imported_packages(statement)):
            raise SpecKeyError(
                _PRELOAD_KEY,
                f"{script} sets {variables[0]} before it imports {min(imported)}, which would "
                f"already be imported. Set {variables[0]} under `objective.env` too.",
            )


def _find_set_variables(statement: ast.stmt) -> Iterator[str]:
    match statement:
        case ast.Assign(
            targets=[ast.Subscript(value=owner, slice=ast.Constant(value=str(name)))]
        ) | ast.Expr(
            ast.Call(ast.Attribute(owner, "setdefault"), [ast.Constant(value=str(name)), *_])
        ) if ast.unparse(owner).endswith("environ"):
            yield name


def _find_imported_packages(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.Import):
        return {alias.name.partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.ImportFrom):
        return {(statement.module or "").partition(".")[0]}
    return set()
