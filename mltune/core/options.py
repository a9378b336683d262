"""The base class of spec sections, their field types, and validation with readable errors."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import KeyPath, format_list, quote_value, suggest_name

SECONDS_PER_UNIT = {
    "ms": 1e-3,
    "s": 1,
    "sec": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
    "d": 86400,
    "w": 604800,
}


class Options(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        serialize_by_alias=True,
    )

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


def _coerce_to_text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def parse_duration(value: object) -> object:
    if not isinstance(value, str):
        return _reject_boolean(value)
    term = rf"(\d*\.?\d+)\s*({'|'.join(sorted(SECONDS_PER_UNIT, key=len, reverse=True))}|$)\s*"
    text = value.strip().lower()
    if not re.fullmatch(f"(?:{term}){{1,4}}", text):
        raise ValueError("should be a duration such as 90s, 5m, 2h or 7d")
    return sum(
        float(count) * SECONDS_PER_UNIT[unit or "s"] for count, unit in re.findall(term, text)
    )


_SCALAR = {"type": ["string", "number", "boolean"]}
Text = Annotated[str, BeforeValidator(_coerce_to_text), WithJsonSchema(_SCALAR)]
Texts = Annotated[
    tuple[Text, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    WithJsonSchema({"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]}),
]
Count = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(_reject_boolean)]
NonNegativeInt = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_reject_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_reject_boolean)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_reject_boolean)]
BelowOne = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_reject_boolean)]
Fraction = Annotated[float, Field(gt=0, le=1), BeforeValidator(_reject_boolean)]
_DURATION = WithJsonSchema({"type": ["number", "string"]})
Duration = Annotated[float, Field(gt=0), BeforeValidator(parse_duration), _DURATION]


def list_option_keys(options_type: type[Options]) -> list[str]:
    return [field.alias or name for name, field in options_type.model_fields.items()]


def validate_options[Section: Options](
    options_type: type[Section], section: object, path: KeyPath
) -> Section:
    if not isinstance(section, Mapping):
        raise SpecKeyError(
            path, f"found {quote_value(section)}; this should be a section of `key: value` pairs."
        )
    keys = list_option_keys(options_type)
    for key in section:
        if key not in keys:
            raise SpecKeyError((*path, key), f"unknown key. {suggest_name(key, keys)}")
    try:
        return options_type.model_validate(section)
    except ValidationError as error:
        raise _convert_validation_error(options_type, error, path) from None


def validate_options_by_type[Section: Options](
    options_types: Mapping[str, type[Section]], section: object, path: KeyPath
) -> Section:
    """Validates `section` against the class that its `type` key names."""
    if not isinstance(section, Mapping):
        raise SpecKeyError(
            path, f"found {quote_value(section)}; this should be a section with a `type`."
        )
    options_type = get_registered(options_types, section.get("type"), (*path, "type"))
    for key in section:
        accepting_types = [
            name for name, candidate in options_types.items() if key in list_option_keys(candidate)
        ]
        if accepting_types and section["type"] not in accepting_types:
            type_names = format_list(accepting_types)
            message = f"`{section['type']}` has no such key; it belongs to {type_names}."
            remedy = "Remove it, or change `type`."
            raise SpecKeyError((*path, key), f"{message} {remedy}", {"type": section["type"]})
    return validate_options(options_type, section, path)


def get_registered[Entry](registry: Mapping[str, Entry], name: object, key: KeyPath) -> Entry:
    if not isinstance(name, str) or name not in registry:
        message = f"found {quote_value(name)}. {suggest_name(name, registry)}"
        raise SpecKeyError(key, message, {str(key[-1]): name})
    return registry[name]


def _convert_validation_error(
    options_type: type[Options], error: ValidationError, path: KeyPath
) -> SpecKeyError:
    details = error.errors()
    first_error = details[0]
    key_path = (*path, *first_error["loc"][:1])
    if first_error["type"] == "missing":
        return SpecKeyError(key_path, "this key is required.")
    prefix = f"found {quote_value(first_error['input'])}"
    section = {str(key_path[-1]): first_error["input"]}
    if first_error["type"] == "literal_error" and len(first_error["loc"]) == 1:
        valid_names = _list_literals(
            options_type.model_fields[str(first_error["loc"][0])].annotation
        )
        return SpecKeyError(
            key_path, f"{prefix}. {suggest_name(first_error['input'], valid_names)}", section
        )
    constraints = dict.fromkeys(
        re.sub(r"^(Input|Value error,) |, unable to parse.*", "", detail["msg"])
        for detail in details
        if detail["loc"][:1] == first_error["loc"][:1]
    )
    return SpecKeyError(key_path, f"{prefix}; it {', or it '.join(constraints)}.", section)


def _list_literals(annotation: object) -> list[str]:
    if isinstance(annotation, str):
        return [annotation]
    return [name for part in get_args(annotation) for name in _list_literals(part)]
