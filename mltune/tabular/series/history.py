"""The rows of every series. `build_panel` cuts them at an origin, and so keeps out the future."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mltune.core.types import Array, Json, get_field_values
from mltune.tabular.parsing.column import Column
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.preprocessing.schema import Feature, Schema
from mltune.tabular.series.index import factorize_keys, find_last_steps
from mltune.tabular.series.layout import SeriesLayout, decode_column, encode_column
from mltune.tabular.series.panel import Covariates, Panel, SeriesFeatures, attach_panel

# A panel drops its oldest steps to stay within these, as one long series would pad all others.
MAX_CELLS_PER_ROW = 4
MIN_CELL_LIMIT = 2_000_000


@dataclass(frozen=True)
class History:
    """A row with a target of NaN supplies only `known` values."""

    layout: SeriesLayout
    key_levels: list[list[str]]  # per key: those of `layout.keys`, and then any new ones
    key_codes: Array  # (keys, series): indices into `key_levels`; -1 for a missing key
    static: Array  # (columns, series)
    series: Array  # (rows,)
    steps: Array  # (rows,)
    target: Array  # (rows,)
    known: Array  # (columns, rows)
    past: Array  # (columns, rows)

    @classmethod
    def from_columns(
        cls,
        layout: SeriesLayout,
        columns: Mapping[str, Column],
        steps: Array,
        key_levels: Sequence[Sequence[str]] | None = None,
    ) -> History:
        """A column that `columns` lacks is missing. `key_levels` are those of an older history."""
        row_count = len(steps)

        def encode_columns(features: Sequence[Feature], rows: Array | slice) -> Array:
            values = np.full((len(features), len(steps[rows])), np.nan)
            for position, feature in enumerate(features):
                if feature.name in columns:
                    values[position] = encode_column(feature, columns[feature.name])[rows]
            return values

        keys = []
        for position, key in enumerate(layout.keys):
            old_key = replace(key, levels=tuple(key_levels[position])) if key_levels else key
            new_levels = (
                level for level in columns[key.name].levels if old_key.level_number(level) < 0
            )
            keys.append(replace(key, levels=(*old_key.levels, *new_levels)))
        all_rows = slice(None)
        row_codes = np.nan_to_num(encode_columns(keys, all_rows), nan=-1).astype(np.int64)
        series = factorize_keys(list(row_codes), row_count)
        order = np.argsort(steps, kind="stable")
        first_rows = order[np.unique(series[order], return_index=True)[1]]
        return cls(
            layout=layout,
            key_levels=[list(key.levels) for key in keys],
            key_codes=row_codes[:, first_rows],
            static=encode_columns(layout.static, first_rows),
            series=series.astype(np.int32),
            steps=steps,
            target=encode_columns([layout.target], all_rows)[0],
            known=encode_columns(layout.known, all_rows),
            past=encode_columns(layout.past, all_rows).astype(np.float32),
        )

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def series_count(self) -> int:
        return int(self.key_codes.shape[1])

    def take(self, rows: Array) -> History:
        """Every series keeps its index, even if it has no row left."""
        return replace(
            self,
            series=self.series[rows],
            steps=self.steps[rows],
            target=self.target[rows],
            known=self.known[:, rows],
            past=self.past[:, rows],
        )

    def select_series(self, series_indices: Array) -> History:
        """Returns only these series, renumbered. `series_indices` must be ascending."""
        selected = self.take(np.isin(self.series, series_indices))
        return replace(
            selected,
            key_codes=self.key_codes[:, series_indices],
            static=self.static[:, series_indices],
            series=series_indices.searchsorted(selected.series),
        )

    def append(self, newer: History) -> History:
        """Returns these rows, then those of `newer`, whose `key_levels` must extend these.

        Where both have a row for one series and step, panels hold the values of `newer`.
        """
        key_codes = np.hstack([self.key_codes, newer.key_codes])
        indices = factorize_keys(list(key_codes), key_codes.shape[1])
        first_positions = np.unique(indices, return_index=True)[1]
        old_indices, new_indices = np.split(indices, [self.series_count])
        return History(
            layout=self.layout,
            key_levels=newer.key_levels,
            key_codes=key_codes[:, first_positions],
            static=np.hstack([self.static, newer.static])[:, first_positions],
            series=np.append(old_indices[self.series], new_indices[newer.series]),
            steps=np.append(self.steps, newer.steps),
            target=np.append(self.target, newer.target),
            known=np.hstack([self.known, newer.known]),
            past=np.hstack([self.past, newer.past]),
        )

    def find_ends(self) -> Array:
        """Returns each series' origin for a forecast after all rows that have a target."""
        has_target = np.isfinite(self.target)
        ends = find_last_steps(self.series[has_target], self.steps[has_target], self.series_count)
        return np.full_like(ends, ends.max()) if self.layout.has_common_origin else ends

    def get_key_values(self) -> dict[str, Array]:
        """Returns each series' text by key column; None for a missing key."""
        return {
            key.name: np.array([*levels, None], object)[codes]
            for key, levels, codes in zip(
                self.layout.keys, self.key_levels, self.key_codes, strict=True
            )
        }

    def list_series_names(self) -> list[str]:
        if not self.layout.keys:
            return [self.layout.target.name]
        keys = zip(*self.get_key_values().values(), strict=True)
        return [", ".join(value or "(missing)" for value in key) for key in keys]

    def _get_static_values(self) -> Array:
        """Returns (keys + static columns, series). A key that the layout lacks is NaN."""
        level_counts = np.array([len(key.levels) for key in self.layout.keys])[:, None]
        is_seen = (self.key_codes >= 0) & (self.key_codes < level_counts)
        return np.vstack([np.where(is_seen, self.key_codes, np.nan), self.static])

    def build_panel(self, origins: Array) -> Panel:
        """`origins` has a step for each series."""
        layout = self.layout
        leads = self.steps - origins[self.series]
        is_observed = (leads <= 0) & np.isfinite(self.target)
        max_cells = max(MAX_CELLS_PER_ROW * int(is_observed.sum()), MIN_CELL_LIMIT)
        length = min(1 - int(leads[is_observed].min(initial=0)), max_cells // self.series_count + 1)

        def fill_grid(values: Array, is_used: Array, width: int, dtype: type) -> Array:
            rows = np.flatnonzero(is_used & (leads > -length))
            grid: Array = np.full((len(values), self.series_count, width), np.nan, dtype)
            grid[:, self.series[rows], leads[rows] + length - 1] = values[:, rows]
            return grid

        known = fill_grid(self.known, leads <= layout.horizon, length + layout.horizon, np.float32)
        static = self._get_static_values().astype(np.float32)
        return Panel(
            frequency=layout.frequency,
            horizon=layout.horizon,
            origins=origins,
            target=fill_grid(self.target[None], is_observed, length, float)[0],
            known=_build_covariates(layout.known, known),
            past=_build_covariates(
                layout.past, fill_grid(self.past, is_observed, length, np.float32)
            ),
            static=_build_covariates((*layout.keys, *layout.static), static),
        )

    def encode_rows(self, schema: Schema, rows: Array | slice) -> Features:
        """Returns `rows` as a tabular model reads them. `schema` has the `future_features`."""
        layout = self.layout
        values = [
            layout.frequency.to_times(self.steps[rows]),
            *self._get_static_values()[:, self.series[rows]],
            *self.known[:, rows],
        ]
        features = (layout.time, *layout.keys, *layout.static, *layout.known)
        columns = {
            column.name: column for column in map(decode_column, features, values, strict=True)
        }
        return schema.encode([columns[feature.name] for feature in schema.features])

    def build_features(self, schema: Schema, rows: Array, origins: Array) -> SeriesFeatures:
        """Returns `rows` with the panel that ends at `origins`."""
        return self.attach_panel(self.encode_rows(schema, rows), rows, self.build_panel(origins))

    def attach_panel(self, features: Features, rows: Array | slice, panel: Panel) -> SeriesFeatures:
        """`features` are those of `rows`."""
        series = self.series[rows]
        return attach_panel(features, panel, series, self.steps[rows] - panel.origins[series])

    def to_state(self) -> Json:
        return get_field_values(self) | {"layout": self.layout.to_state()}

    @classmethod
    def from_state(cls, state: Json) -> History:
        fields: Json = state | {"layout": SeriesLayout.from_state(state["layout"])}
        return cls(**fields)


def _build_covariates(features: Sequence[Feature], values: Array) -> Covariates:
    level_counts = (
        max(len(feature.levels), 1) if feature.rule.kind == "text" else 0 for feature in features
    )
    return Covariates(tuple(feature.name for feature in features), tuple(level_counts), values)
