"""`objective.template`: the user's YAML or JSON file, with a trial's values set."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from mltune.core.exceptions import SpecKeyError
from mltune.core.types import Json

_KEY = ("objective", "template")
_MAPPING_TAG = "tag:yaml.org,2002:map"


def render_template(path: Path, config: Json) -> str:
    """A dotted key of `config` is a path, unless the template has that very key."""
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() == ".json":
            return _render_json(text, config)
        return _render_yaml(text, config)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise SpecKeyError(_KEY, f"cannot use {path}: {' '.join(str(error).split())}") from None


def _split_key(key: str, value: object, existing: Mapping[str, object]) -> tuple[str, object]:
    head, dot, tail = key.partition(".")
    return (head, {tail: value}) if dot and key not in existing else (key, value)


def _render_json(text: str, config: Json) -> str:
    def merge(document: object, values: Mapping[str, object]) -> Json:
        merged = dict(document) if isinstance(document, dict) else {}
        for name, item in values.items():
            key, value = _split_key(name, item, merged)
            merged[key] = merge(merged.get(key), value) if isinstance(value, Mapping) else value
        return merged

    if not isinstance(document := json.loads(text), dict):
        raise ValueError("its top level is not an object")
    return json.dumps(merge(document, config), indent=2) + "\n"


def _render_yaml(text: str, config: Json) -> str:
    """Edits the node graph, so that custom tags and other values keep their exact form."""
    root = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("its top level is not a mapping")
    return str(yaml.serialize(_merge_node(root, config), allow_unicode=True))


def _list_entries(node: Any) -> Iterator[tuple[str, tuple[Any, Any]]]:
    if isinstance(node, yaml.MappingNode):
        yaml.constructor.SafeConstructor().flatten_mapping(node)  # resolves `<<: *anchor`
        yield from ((str(key.value), (key, value)) for key, value in node.value)


def _merge_node(node: Any, values: Mapping[str, object]) -> yaml.MappingNode:
    represent = yaml.representer.SafeRepresenter().represent_data
    entries = dict(_list_entries(node))
    for name, item in values.items():
        key, value = _split_key(str(name), item, entries)
        key_node, old_node = entries.get(key, (represent(key), None))
        new_node = _merge_node(old_node, value) if isinstance(value, Mapping) else represent(value)
        entries[key] = key_node, new_node
    tag = node.tag if isinstance(node, yaml.MappingNode) else _MAPPING_TAG
    return yaml.MappingNode(tag, list(entries.values()))
