"""Finds the columns that identify each series of a panel, from their values alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.dataset import Dataset
from mltune.tabular.preprocessing.rows import Features, Rows
from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.series.keys import MIN_ROWS_PER_SERIES, find_unique_key

WINDOW_ROWS = 20_000  # the latest rows, on which keys are searched for
MIN_WINDOW_TIMES = 8
MIN_EXPECTED_COLLISIONS = 10
# The last-value error of a key without that structure, relative to that of the pooled series.
MAX_ERROR_RATIO = 0.5


@dataclass(frozen=True)
class SeriesKey:
    schema: Schema  # of the key columns alone
    series_ids: Array  # of each row of the dataset


def hash_keys(features: Features, columns: list[int] | None = None) -> Array:
    """Return each row's series id, from these indices for `Features.columns`; by default, all."""
    if columns is None:
        columns = list(range(len(features.numeric) + len(features.codes)))
    values = features.get_columns(columns).T
    # Adding zero turns -0.0 into 0.0, and NaN has several bit patterns.
    canonical = pd.DataFrame(np.nan_to_num(values + 0.0, nan=np.inf))
    return pd.util.hash_pandas_object(canonical, index=False).to_numpy()


def find_series_key(dataset: Dataset, times: Array) -> SeriesKey | None:
    """Search the features and the excluded columns. Return None for a single series."""
    schema = dataset.schema
    features = dataset.rows.features
    if excluded := dataset.excluded:
        schema = Schema((*schema.features, *excluded.schema.features), schema.reading)
        features = Features(
            numeric=(*features.numeric, *excluded.features.numeric),
            codes=(*features.codes, *excluded.features.codes),
            index=features.index,
        )
    column_names = _list_column_names(schema)
    dropped_names = {
        name for name, column in dataset.summary.columns.items() if column.role == "dropped"
    }
    rows = Rows(features, dataset.rows.target, None)
    key_columns = _find_key_columns(rows, times, schema, dropped_names)
    key_names = {column_names[column] for column in key_columns}
    if not key_names:
        return None
    key_features = tuple(feature for feature in schema.features if feature.name in key_names)
    # A mixed feature has a numeric and a categorical column, and the key takes both.
    columns = [column for column, name in enumerate(column_names) if name in key_names]
    return SeriesKey(Schema(key_features, schema.reading), hash_keys(features, columns))


def _list_column_names(schema: Schema) -> list[str]:
    """Return the feature name for each index of `Features.columns`."""
    return [*schema.numeric_sources, *(feature.name for feature in schema.categorical)]


def _find_key_columns(
    rows: Rows, times: Array, schema: Schema, dropped_names: set[str]
) -> list[int]:
    distinct_times = np.unique(times)
    window_start = min(np.sort(times)[-WINDOW_ROWS:][0], distinct_times[-MIN_WINDOW_TIMES:][0])
    window = np.flatnonzero(times >= window_start)
    time_codes = np.unique(times[window], return_inverse=True)[1]
    rows = rows.take(window)
    candidates = _encode_candidates(rows.features, schema)
    if key_columns := find_unique_key(candidates, time_codes, MIN_EXPECTED_COLLISIONS):
        return key_columns
    steps = np.diff(distinct_times)
    is_regular = len(steps) == 0 or np.isclose(steps, np.median(steps)).mean() > 0.5
    if is_regular and len(distinct_times) == len(times):
        return []
    # A column may have been dropped because it leaks the target, so its error is no evidence.
    names = _list_column_names(schema)
    candidates = {
        column: codes for column, codes in candidates.items() if names[column] not in dropped_names
    }
    return _find_predictive_key(candidates, time_codes, np.asarray(rows.target))


def _encode_candidates(features: Features, schema: Schema) -> dict[int, Array]:
    """Return the level codes of each column whose values recur. Calendar parts are excluded."""
    date_names = {feature.name for feature in schema.features if feature.parts}
    candidates = {}
    for column, name in enumerate(_list_column_names(schema)):
        if name not in date_names:
            codes, levels = pd.factorize(features.get_columns([column])[0], use_na_sentinel=False)
            if 1 < len(levels) <= len(codes) / MIN_ROWS_PER_SERIES:
                candidates[column] = codes
    return candidates


def _find_predictive_key(
    candidates: dict[int, Array], time_codes: Array, target: Array
) -> list[int]:
    """For series that share no times, or repeat them: the column with the best last value."""

    def compute_error(codes: Array) -> float:
        table = pd.DataFrame({"series": codes, "time": time_codes, "target": target})
        means = table.groupby(["series", "time"])["target"].mean()
        previous = means.groupby(level="series").shift().rename("previous")
        table = table.join(previous, on=["series", "time"]).dropna()
        return float((table["target"] - table["previous"]).abs().mean()) if len(table) else np.inf

    errors = {column: compute_error(codes) for column, codes in candidates.items()}
    pooled_error = compute_error(np.zeros_like(time_codes))
    if not errors or min(errors.values()) >= MAX_ERROR_RATIO * pooled_error:
        return []
    return [min(errors, key=errors.__getitem__)]
