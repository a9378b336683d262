"""YAML with the scalars of version 1.2, and the line of every key.

PyYAML parses, but its scalars follow 1.1. ruamel.yaml follows 1.2, but recurses before a limit on
nesting could apply, and cannot disable scalar conversion for individual keys.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from mltune.config.keys import is_text_key
from mltune.core import limits
from mltune.core.exceptions import InputError
from mltune.core.formatting import KeyPath, format_key_path

_FLOAT = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?\Z")
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NON_FINITE_FLOATS = {".inf": "inf", "+.inf": "inf", "-.inf": "-inf", ".nan": "nan"}


def _parse_scalar(text: str, path: KeyPath) -> Any:
    in_list = isinstance(path[-1], int) if path else False
    if is_text_key(path):
        return text if in_list or text not in ("", "null", "~") else None
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if re.fullmatch(r"[-+]?\d{1,100}", text):
        return int(text)
    if _FLOAT.match(text) or text.lower() in _NON_FINITE_FLOATS:
        return float(_NON_FINITE_FLOATS.get(text.lower(), text))
    return text


def _get_line_number(event: Any) -> int:
    return event.start_mark.line + 1


class _Builder:
    """Builds values from parser events, so that limits apply before anything large exists."""

    def __init__(self, events: Iterator[Any], source: str) -> None:
        self.events = events
        self.source = source
        self.lines: dict[KeyPath, int] = {}
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # value, size, depth
        self.value_count = 0

    def create_error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self.source}, line {_get_line_number(event)}: {message}")

    def build(self, event: Any, path: KeyPath) -> tuple[Any, int]:
        """Returns the value that starts at `event`, and its nesting depth."""
        initial_count = self.value_count
        depth = 0
        self.value_count += 1
        self.lines.setdefault(path, _get_line_number(event))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.create_error(event, f"*{event.anchor} has no anchor that ends above it.")
            value, size, depth = self.anchors[event.anchor]
            self.value_count += size
        elif event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise self.create_error(
                event, f"tags such as {event.tag} are not supported. Remove it."
            )
        if len(path) + depth > limits.SPEC_NESTING:
            raise self.create_error(
                event, f"nested too deep; the limit is {limits.SPEC_NESTING} levels."
            )
        if self.value_count > limits.SPEC_VALUES:
            limit = f"the limit is {limits.SPEC_VALUES:,}, with aliases expanded"
            raise self.create_error(event, f"too many values; {limit}.")
        if isinstance(event, yaml.AliasEvent):
            return value, depth
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _parse_scalar(event.value, path)
        elif isinstance(event, yaml.SequenceStartEvent):
            children = [
                self.build(item, (*path, i)) for i, item in enumerate(self._iter_children())
            ]
            value = [item for item, _ in children]
            depth = 1 + max((item_depth for _, item_depth in children), default=0)
        else:
            value, depth = self._build_mapping(path)
        if event.anchor:
            self.anchors[event.anchor] = value, self.value_count - initial_count, depth
        return value, depth

    def _iter_children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _build_mapping(self, path: KeyPath) -> tuple[dict[str, Any], int]:
        mapping: dict[str, Any] = {}
        max_depth = 0
        for key in self._iter_children():
            if not isinstance(key, yaml.ScalarEvent):
                raise self.create_error(key, "a key must be a plain name.")
            key_path = (*path, key.value)
            if key.value in mapping:
                first_location = f"first on line {self.lines[key_path]}"
                raise self.create_error(
                    key, f"{format_key_path(key_path)} is given twice, {first_location}. Keep one."
                )
            self.lines[key_path] = _get_line_number(key)
            mapping[key.value], depth = self.build(next(self.events), key_path)
            max_depth = max(max_depth, depth)
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            mapping = (other if isinstance(other, dict) else {"<<": other}) | mapping
        return mapping, max_depth + 1


def load(text: str, source: str, path: KeyPath = ()) -> tuple[Any, dict[KeyPath, int]]:
    """Returns the parsed value and the line of each key. `path` is the key of `text` in a spec."""
    events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    builder = _Builder(events, source)
    values = []
    try:
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                values.append(builder.build(event, path)[0])
                if len(values) > 1 and values[-1] is not None:
                    raise builder.create_error(
                        event, "a spec is one YAML document. Remove the `---`."
                    )
    except yaml.YAMLError as error:
        position = getattr(error, "problem_mark", None)
        location = f"{source}, line {position.line + 1}" if position else source
        message = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(
            f"{location}: not valid YAML: {message}. Indent with spaces, close every bracket, and "
            "put quotes around text that holds `:`, `#`, `%` or `,`."
        ) from None
    return next(iter(values), None), builder.lines


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_list(self, items: Any) -> yaml.SequenceNode:
        is_inline = not any(isinstance(item, dict) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_inline)

    def represent_dict(self, mapping: Any) -> yaml.MappingNode:
        only_value = next(iter(mapping.values())) if len(mapping) == 1 else None
        is_inline = isinstance(only_value, list) and not any(
            isinstance(item, dict) for item in only_value
        )
        return self.represent_mapping("tag:yaml.org,2002:map", mapping, flow_style=is_inline)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(tuple, _Dumper.represent_list)
_Dumper.add_representer(dict, _Dumper.represent_dict)
# So that text such as "1e3" is quoted.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _FLOAT, list("-+.0123456789"))


def dump(value: object) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
