"""The spec's JSON Schema, for editors. It is generated from the classes that validate a spec."""

from collections.abc import Mapping

from mltune.config.ranges import RANGE_KINDS, RANGE_MODIFIERS
from mltune.core.options import Options
from mltune.core.types import Json
from mltune.engine.optimizers import OPTIMIZERS
from mltune.tabular.metrics import ALL_METRICS
from mltune.tabular.models import MODELS
from mltune.tabular.pipeline.finalizers import FINALIZERS
from mltune.tabular.spec.sections import TableSpec
from mltune.tabular.transformers import FeatureOptions
from mltune.tuning.strategies import STRATEGIES


def _build_section_schema(properties: Json, required: list[str]) -> Json:
    keys = {"properties": properties, "required": required}
    return {"type": "object", "additionalProperties": False} | keys


def _build_choice_schema(option: Json) -> Json:
    options = {"type": "array", "minItems": 1, "items": option}
    return _build_section_schema({"choice": options, "default": {}}, ["choice"])


def _build_range_properties(kind: type[Options]) -> Json:
    keys = kind.model_json_schema()["properties"].items()
    return {key: {"anyOf": [value, {"$ref": "#/$defs/range"}]} for key, value in keys}


def _build_typed_section_schema(name: str, options_types: Mapping[str, type[Options]]) -> Json:
    alternatives: list[Json] = [
        {"enum": list(options_types)},
        _build_choice_schema({"$ref": f"#/$defs/{name}"}),
    ]
    for type_name, options_type in options_types.items():
        keys = _build_range_properties(options_type)
        keys["type"] = {
            "anyOf": [{"const": type_name}, _build_choice_schema({"enum": list(options_types)})]
        }
        if getattr(options_type, "takes_optimizer", False):
            keys["optimizer"] = {"$ref": "#/$defs/optimizer"}
        if name == "model":
            keys["features"] = {"$ref": "#/$defs/features"}
        alternatives.append(_build_section_schema(keys, []) | {"title": type_name})
    return {"anyOf": alternatives}


def build_json_schema(script: Json) -> Json:
    """`script` is the schema of a spec with an `objective`."""
    schema = TableSpec.model_json_schema()
    schema["$defs"] |= script["$defs"]
    schema["properties"] |= {key: script["properties"][key] for key in ("objective", "space")}
    bounds = {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2}
    modifiers = {key: {"type": "number"} for key in RANGE_MODIFIERS}
    numeric = [
        _build_section_schema({kind: bounds} | modifiers, [kind])
        for kind in RANGE_KINDS
        if kind != "choice"
    ]
    schema["$defs"] |= {
        "range": {"anyOf": [_build_choice_schema({}), *numeric]},
        "model": _build_typed_section_schema("model", MODELS),
        "optimizer": _build_typed_section_schema("optimizer", OPTIMIZERS),
        "features": _build_section_schema(_build_range_properties(FeatureOptions), []),
    }
    schema["properties"] |= {
        name: {"$ref": f"#/$defs/{name}"} for name in ("model", "optimizer", "features")
    }
    schema["properties"]["metric"] = {
        "anyOf": [{"enum": list(ALL_METRICS)}, {"$ref": "#/$defs/OwnMetricOptions"}]
    }
    schema["properties"]["final"] = {"enum": list(FINALIZERS)}
    schema["$defs"]["SearchOptions"]["properties"]["strategy"]["enum"] = list(STRATEGIES)
    kinds = [{"required": ["data"]}, {"required": ["objective"]}]
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return header | schema | {"title": "mltune spec", "required": [], "oneOf": kinds}
