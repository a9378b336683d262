"""A spec as the user wrote it, with `--set` applied, and the source line of each key."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mltune.config import yaml12
from mltune.config.keys import (
    CASE_INSENSITIVE_KEYS,
    EXCLUSIVE_KEYS,
    PATH_KEYS,
    TYPED_SECTIONS,
    USER_DEFINED_SECTIONS,
    VERBATIM_OVERRIDE_KEYS,
    is_fraction_value,
)
from mltune.config.ranges import RANGE_KINDS, is_range
from mltune.core import limits
from mltune.core.exceptions import InputError, SpecKeyError
from mltune.core.formatting import KeyPath, format_key_path, quote_value
from mltune.core.local_classes import register_class
from mltune.core.types import Json

SpecSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass
class SpecDocument:
    values: Json
    source: str = "the spec"
    name: str | None = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    overridden: list[KeyPath] = field(default_factory=list)

    @classmethod
    def open(cls, spec: SpecSource, overrides: Sequence[str] = ()) -> SpecDocument:
        document = cls(dict(spec)) if isinstance(spec, Mapping) else cls._read_file(Path(spec))
        with document.locate_errors():
            is_script = "objective" in document.values
            document.values = _normalize(document.values, (), [limits.SPEC_VALUES], is_script)
            base_directory = Path() if isinstance(spec, Mapping) else Path(spec).parent
            if isinstance(objective := document.values.get("objective"), dict):
                objective.setdefault("folder", ".")
            document._resolve_paths(base_directory)
            for override in overrides:
                document._apply_override(override)
            document._resolve_paths(Path())
        return document

    @classmethod
    def _read_file(cls, path: Path) -> SpecDocument:
        try:
            if (size := path.stat().st_size) > limits.SPEC_BYTES:
                detail = f"{size:,} bytes; the limit for a spec is {limits.SPEC_BYTES:,}"
                raise InputError(f"{path} has {detail}. A table goes in `data.path` or --data.")
            text = path.read_text("utf-8-sig")
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Give the path of a YAML spec.") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InputError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
        values, lines = yaml12.load(text, str(path))
        if not isinstance(values, dict):
            raise InputError(
                f"{path} is not a spec: it should hold keys such as `data:` and `model:`. "
                "`mltune init` writes one for a table."
            )
        return cls(values, str(path), path.stem, lines)

    def _resolve_paths(self, directory: Path) -> None:
        for section, key in PATH_KEYS:
            keys = self.values.get(section)
            text = keys.get(key) if isinstance(keys, dict) else None
            if isinstance(text, str) and not is_fraction_value((section, key), text):
                self.values[section][key] = os.path.abspath(directory / os.path.expanduser(text))
        search = self.values.get("search")
        if isinstance(search, dict) and (runs := search.get("warm_start")):
            search["warm_start"] = [
                os.path.abspath(directory / os.path.expanduser(str(run)))
                for run in (runs if isinstance(runs, list) else [runs])
            ]
        if isinstance(metric := self.values.get("metric"), dict):
            file, _, name = str(metric.get("function")).rpartition(":")
            if file.endswith(".py"):
                metric["function"] = f"{os.path.abspath(directory / file)}:{name}"

    def _apply_override(self, override: str) -> None:
        key, equals, text = override.partition("=")
        path = tuple(key.strip().split("."))
        if not equals or not all(path):
            raise InputError(f"--set {quote_value(override)}: write it as key.path=value.")
        is_literal = path[-1] in VERBATIM_OVERRIDE_KEYS and text[:1] not in "\"'"
        value = text if is_literal else yaml12.load(text, f"--set {key}", path)[0]
        section = self.values
        for step in path[:-1]:
            if isinstance(section.get(step), str) and step in TYPED_SECTIONS:
                section[step] = {"type": section[step]}
            if section.get(step) is None or (is_range(section[step]) and path[-1] in RANGE_KINDS):
                section[step] = {}
            section = section[step]
            if not isinstance(section, dict) or is_range(section):
                raise InputError(
                    f"--set {key}: `{step}` holds no keys. Set all of `{step}` instead."
                )
        is_script = "objective" in self.values
        section[path[-1]] = _normalize(value, path, [limits.SPEC_VALUES], is_script)
        if value is None:
            del section[path[-1]]
        if value is not None and value is not False:
            for sibling in EXCLUSIVE_KEYS.get(format_key_path(path), ()):
                if (*path[:-1], sibling) not in self.overridden:
                    section.pop(sibling, None)
        self.overridden.append(path)

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Adds the file and line to errors about a key."""
        try:
            yield
        except SpecKeyError as error:
            raise InputError(f"{self._format_location(error)}{error}") from None

    def _format_location(self, error: SpecKeyError) -> str:
        path = error.path
        if any(
            path[: len(other)] == other or other[: len(path)] == path for other in self.overridden
        ):
            return "--set "
        for length in range(len(path), 0, -1):
            matches = [
                key_path for key_path in self.lines if _has_key_suffix(key_path, path[:length])
            ]
            if matches:
                in_section = [
                    match for match in matches if self._is_in_section(match, error.section)
                ]
                return f"{self.source}, line {self.lines[(in_section or matches)[0]]}: "
        return f"{self.source}: " if self.lines else ""

    def _is_in_section(self, key_path: KeyPath, keys: Json) -> bool:
        """Whether `key_path` lies in a section that has these keys and values."""
        section: Any = self.values
        with suppress(KeyError, IndexError, TypeError):
            for key in key_path[:-1]:
                section = section[key]
            return all(section[key] == value for key, value in keys.items())
        return False


def _has_key_suffix(key_path: KeyPath, keys: KeyPath) -> bool:
    """Choices, and optimizers inside models, add keys that the path of an error omits."""
    names = tuple(key for key in key_path if isinstance(key, str) and key != "choice")
    return names[-len(keys) :] == keys


def _normalize(node: Any, path: KeyPath, remaining_values: list[int], is_script: bool) -> Any:
    """Returns a deep copy in plain types, with enum values such as `RMSE` in lower case."""
    remaining_values[0] -= 1
    limits.enforce_limit(
        limits.SPEC_NESTING, len(path), "levels of nesting", path[:2], "Nest less."
    )
    limits.enforce_limit(
        limits.SPEC_VALUES, limits.SPEC_VALUES - remaining_values[0], "values", (), "Use fewer."
    )
    is_script_config = is_script and path[:2] == ("search", "first") and bool(path[2:])
    if isinstance(node, Mapping):
        pairs = ((str(key), value) for key, value in node.items())
        keep_nulls = "params" in path or "space" in path[:1] or is_script_config
        return {
            key: _normalize(value, (*path, key), remaining_values, is_script)
            for key, value in pairs
            if value is not None or keep_nulls
        }
    if isinstance(node, list | tuple | range):
        return [
            _normalize(item, (*path, index), remaining_values, is_script)
            for index, item in enumerate(node)
        ]
    if isinstance(node, type) and "class" in path:
        return register_class(node)
    if hasattr(node, "tolist"):
        return _normalize(node.tolist(), path, remaining_values, is_script)
    if isinstance(node, str):
        keys = [key for key in path if isinstance(key, str) and key != "choice"]
        is_user_defined = USER_DEFINED_SECTIONS.intersection(keys) or is_script_config
        return node.lower() if keys[-1] in CASE_INSENSITIVE_KEYS and not is_user_defined else node
    if isinstance(node, os.PathLike) or hasattr(node, "isoformat"):
        return str(node)
    if node is None or isinstance(node, int | float):
        return node
    raise SpecKeyError(
        path, f"found {quote_value(node)}; use text, numbers, lists and mappings only."
    )
