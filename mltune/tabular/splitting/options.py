"""The `split` section of a spec."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from mltune.config.keys import is_fraction_text
from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import quote_value
from mltune.core.options import BelowOne, NonNegativeInt, Options, Text, Texts
from mltune.core.task import SplitScope
from mltune.core.types import Json

FOLDS_BELOW_ROWS = 5_000
# With none of these keys, the kind of split is inferred.
KIND_KEYS = ("group", "spatial", "time", "duplicates", "independent")
# From this value of `unseen`, the headline score is that of the unseen groups.
MIN_HEADLINE_UNSEEN = 0.5
MIN_COORDINATE_COUNT = 2


class From(Options):
    start: Text = Field(alias="from")


class DuplicateOptions(Options):
    kind: Literal["exact", "near", "interpolated"]
    columns: Texts


class SplitOptions(Options):
    test: BelowOne | From | str = 0.2
    validation: Annotated[float, Field(gt=0, lt=1)] | None = None
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    group: Text | tuple[Text, ...] | None = None
    spatial: Texts | None = None
    unseen: Annotated[float, Field(ge=0, le=1)] | None = None
    time: Text | tuple[Text, ...] | None = None
    gap: Text | None = None
    duplicates: DuplicateOptions | None = None
    independent: bool | None = None
    missing: Literal["refuse", "train"] | None = None
    follows: str | None = None
    seed: NonNegativeInt = 0

    @field_validator("group", "time")
    @classmethod
    def _unwrap_single_column(
        cls, names: str | tuple[str, ...] | None
    ) -> str | tuple[str, ...] | None:
        if names == ():
            raise ValueError("should name at least one column")
        return names[0] if isinstance(names, tuple) and len(names) == 1 else names

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        for first, second in (("validation", "folds"), ("group", "spatial")):
            if getattr(self, first) and getattr(self, second):
                raise SpecKeyError(("split", second), f"give `{first}` or `{second}`, not both.")
        for key in KIND_KEYS:
            if self.independent and key != "independent" and getattr(self, key):
                raise SpecKeyError(("split", "independent"), f"give this or `{key}`, not both.")
        if self.spatial is not None and len(self.spatial) < MIN_COORDINATE_COUNT:
            raise SpecKeyError(("split", "spatial"), "name at least two columns of coordinates.")
        if self.duplicates and not self.duplicates.columns:
            raise SpecKeyError(("split", "duplicates"), "name at least one column in `columns`.")
        if self.unseen is not None and not self.group_columns:
            raise SpecKeyError(("split", "unseen"), "this needs `split.group` or `split.spatial`.")
        if not self.time and (self.gap or isinstance(self.test, From)):
            key = "gap" if self.gap else "test"
            raise SpecKeyError(("split", key), "this needs `split.time`, the column of dates.")
        if isinstance(self.test, str) and is_fraction_text(self.test):
            message = f"found {quote_value(self.test)}; write a fraction below 1, such as 0.2."
            raise SpecKeyError(("split", "test"), message)
        if isinstance(self.test, float) and self.test + (self.validation or 0) >= 1:
            message = f"{self.validation} plus test {self.test} leaves no rows to train on."
            raise SpecKeyError(("split", "validation"), f"{message} Make the sum less than 1.")
        return self

    @property
    def group_columns(self) -> tuple[str, ...]:
        """The columns of `group` or `spatial`."""
        return _to_tuple(self.group or self.spatial)

    @property
    def time_columns(self) -> tuple[str, ...]:
        return _to_tuple(self.time)

    @property
    def test_fraction(self) -> float:
        """`test`, or 0 if that is a file or a start time."""
        return self.test if isinstance(self.test, float) else 0.0

    @property
    def unseen_fraction(self) -> float:
        """`unseen` with its default: 1 with groups, and 0 without."""
        if self.unseen is not None:
            return self.unseen
        return 1.0 if self.group_columns else 0.0

    @property
    def is_headline_unseen(self) -> bool:
        return self.unseen_fraction >= MIN_HEADLINE_UNSEEN

    @property
    def has_mixed_test_set(self) -> bool:
        """Whether the test set can hold rows of both seen and unseen groups."""
        return bool(self.group_columns) and (self.unseen_fraction < 1 or bool(self.time))

    @property
    def is_kind_stated(self) -> bool:
        return any(getattr(self, key) is not None for key in KIND_KEYS)

    @property
    def scope(self) -> SplitScope:
        if self.time:
            return "time"
        return "groups" if self.unseen_fraction else "rows"

    def get_kind_keys(self) -> Json:
        """Returns the values of the keys that inference sets."""
        return {key: getattr(self, key) for key in (*KIND_KEYS, "unseen", "missing")}


def _to_tuple(names: str | tuple[str, ...] | None) -> tuple[str, ...]:
    if not names:
        return ()
    return (names,) if isinstance(names, str) else names
