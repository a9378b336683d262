"""The `data` section."""

from typing import Literal

from pydantic import model_validator

from mltune.core.exceptions import SpecKeyError
from mltune.core.options import Text, Texts
from mltune.core.task import TaskKind
from mltune.tabular.io.options import ReadOptions


class DataOptions(ReadOptions):
    path: str | None = None
    sample: Literal["breast_cancer", "diabetes", "digits", "iris", "store_sales", "wine"] | None = (
        None
    )
    target: Text | None = None
    task: TaskKind | None = None
    features: Texts | None = None
    drop: Texts = ()
    known: Texts | None = None
    categorical: Texts = ()
    text: Texts | None = None
    id: Text | None = None
    positive: Text | None = None
    weight: Text | None = None

    @model_validator(mode="after")
    def _validate_one_source(self) -> DataOptions:
        if self.path and self.sample:
            raise SpecKeyError(("data", "sample"), "set `path` or `sample`, not both.")
        return self

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(**self.model_dump(include=set(ReadOptions.model_fields)))
