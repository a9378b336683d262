"""The `forecast` section of a spec."""

from typing import Annotated, Literal

from pydantic import Field

from mltune.core.options import Options, Text, Texts

OriginKind = Literal["common", "series"]
MAX_HORIZON = 10_000


class ForecastOptions(Options):
    horizon: Annotated[int, Field(ge=1, le=MAX_HORIZON, strict=True)]
    time: Text | None = None
    series: Texts | None = None
    known: Texts = ()
    frequency: Text | None = None
    seasons: tuple[Annotated[int, Field(ge=2)], ...] | None = None
    origin: OriginKind | None = None
