"""Transformers. A new one is a file, an entry in `TRANSFORMERS` and a key of `FeatureOptions`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from mltune.core.options import NonNegativeInt, Options
from mltune.core.task import TableShape
from mltune.core.types import Array, Json, get_field_values
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.transformers.arithmetic import Arithmetic
from mltune.tabular.transformers.base import Transformer
from mltune.tabular.transformers.neighbours import Neighbours
from mltune.tabular.transformers.target_means import Crosses, TargetMeans
from mltune.tabular.transformers.text import Text

TRANSFORMERS: dict[str, type[Transformer]] = {
    "text": Text,
    "target_means": TargetMeans,
    "crosses": Crosses,
    "arithmetic": Arithmetic,
    "neighbours": Neighbours,
}


class FeatureOptions(Options):
    text: bool | None = None
    target_means: bool | None = None
    crosses: Annotated[NonNegativeInt, Field(le=200)] | None = None
    arithmetic: Annotated[NonNegativeInt, Field(le=1000)] | None = None
    neighbours: Annotated[NonNegativeInt, Field(le=10)] | None = None

    def list_active(self, shape: TableShape) -> tuple[tuple[str, Any], ...]:
        """The name and setting of each enabled step that adds at least one column."""
        settings = ((name, getattr(self, name)) for name in TRANSFORMERS)
        return tuple(
            (name, setting)
            for name, setting in settings
            if setting and TRANSFORMERS[name].estimate_width(shape, setting)
        )

    def extend_shape(self, shape: TableShape) -> TableShape:
        """`shape` with the estimated number of added columns counted as numeric."""
        added_count = sum(
            TRANSFORMERS[name].estimate_width(shape, setting)
            for name, setting in self.list_active(shape)
        )
        return (
            replace(shape, numeric_count=shape.numeric_count + added_count)
            if added_count
            else shape
        )


def append_columns(features: Features, blocks: Iterable[Array]) -> Features:
    """`features` with `blocks`, each (columns, rows), as its derived columns."""
    return Features(features.numeric, features.codes, features.index, features.texts, tuple(blocks))


def serialize_transformer(step: Transformer) -> Json:
    name = next(name for name, step_class in TRANSFORMERS.items() if type(step) is step_class)
    return {"step": name} | get_field_values(step)


def deserialize_transformer(state: Json) -> Transformer:
    return TRANSFORMERS[state["step"]](
        **{key: value for key, value in state.items() if key != "step"}
    )
