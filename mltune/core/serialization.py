"""The base class and field types of values that are stored as JSON."""

import json
import math
from dataclasses import asdict
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
)

from mltune.core.notes import Note
from mltune.core.types import Json

OMITTED_IF_NONE = Field(None, exclude_if=lambda value: value is None)
_STATE_CONTEXT = "state"


def _drop_non_finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _parse_note(value: object) -> object:
    """The output of `to_json` has no severity, so the higher one is assumed."""
    return Note.warning(value) if isinstance(value, str) else value


def _serialize_note(note: Note, info: SerializationInfo) -> object:
    return asdict(note) if info.context == _STATE_CONTEXT else note.message


Number = Annotated[float | None, AfterValidator(_drop_non_finite)]
Notes = tuple[Annotated[Note, BeforeValidator(_parse_note), PlainSerializer(_serialize_note)], ...]


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_json(self) -> Json:
        """Returns the public form, in which a note is its message."""
        return json.loads(self.model_dump_json())

    def to_state(self) -> Json:
        """Returns the stored form, which `model_validate` restores without loss."""
        return json.loads(self.model_dump_json(context=_STATE_CONTEXT))
