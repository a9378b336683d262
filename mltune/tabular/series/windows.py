"""The development rows of a forecast, with the panel of each validation window."""

from dataclasses import dataclass, field

import numpy as np

from mltune.core.formatting import format_count, format_list, quote_value
from mltune.core.task import TableShape
from mltune.core.types import Array, get_field_values
from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.summary import ColumnSummary
from mltune.tabular.parsing.column import Column
from mltune.tabular.series.history import History
from mltune.tabular.series.layout import SeriesLayout
from mltune.tabular.series.panel import Panel, SeriesShape

PAST_ROLE = "past only"


@dataclass(frozen=True)
class SeriesWindows:
    history: History  # with the rows of the dataset, in its order
    fold_origins: list[Array]
    final_origins: Array
    _panels: dict[int | None, Panel] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return SeriesWindows, (self.history, self.fold_origins, self.final_origins)

    def get_panel(self, fold_index: int | None) -> Panel:
        """Returns the history before a fold's window; for `fold_index` None, all of it."""
        if fold_index not in self._panels:
            origins = self.final_origins if fold_index is None else self.fold_origins[fold_index]
            self._panels.setdefault(fold_index, self.history.build_panel(origins))
        return self._panels[fold_index]

    def compute_row_scales(self, fold_rows: list[tuple[Array, Array]]) -> Array:
        """Returns each row's denominator of MASE: that of its window, or else of the first one."""
        series = self.history.series
        scales = self.get_panel(0).scales[series]
        for fold_index, (_, validation) in enumerate(fold_rows):
            scales[validation] = self.get_panel(fold_index).scales[series[validation]]
        return scales

    def extend_shape(self, shape: TableShape) -> SeriesShape:
        history = self.history
        layout = history.layout
        return SeriesShape(
            **get_field_values(shape),
            frequency=layout.frequency,
            horizon=layout.horizon,
            series_count=history.series_count,
            length=self.get_panel(None).length,
            known_count=len(layout.known),
            past_count=len(layout.past),
            zero_fraction=float(np.mean(history.target == 0)),
        )


def summarize_columns(
    table: LabelledTable, layout: SeriesLayout, columns: dict[str, Column], used_names: set[str]
) -> dict[str, ColumnSummary]:
    """`columns` are those of `layout`; `used_names` are all that the spec does not drop."""
    features_by_role = {
        "target": (layout.target,),
        "time": (layout.time,),
        "series key": layout.keys,
        "known": layout.known,
        "static": layout.static,
        PAST_ROLE: layout.past,
    }
    roles = {feature.name: role for role, group in features_by_role.items() for feature in group}
    summaries = {}
    for name, column in (table.columns | columns).items():
        role = roles.get(name, "unused" if name in used_names else "dropped")
        missing_count = table.unlabelled_count if role == "target" else int(column.missing.sum())
        kind = "category" if column.rule.kind == "text" and name in roles else column.rule.kind
        summaries[name] = ColumnSummary(type=kind, missing=missing_count, role=role)
    return summaries


def describe_forecast(history: History) -> str:
    layout = history.layout
    subject = "one series"
    if layout.keys:
        keys = " + ".join(quote_value(key.name) for key in layout.keys)
        subject = f"{history.series_count:,} series by {keys}"
    text = (
        f"Forecast: {format_count(layout.horizon, 'step')} of {quote_value(layout.time.name)} "
        f"(frequency: {layout.frequency.name}), for {subject}."
    )
    if not layout.has_common_origin:
        text += " The series end at different times, so each has its own origin."
    if layout.past:
        names = format_list(feature.name for feature in layout.past)
        text += f" Used only through past values: {names}. Override with `forecast.known`."
    return text
