"""Forecasts from a final model, which stores the history once for all its members."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mltune.core.exceptions import InputError
from mltune.core.formatting import format_count, format_list, quote_value
from mltune.core.types import Array
from mltune.tabular.dataset import Dataset
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import RawTable
from mltune.tabular.io.sources import Source
from mltune.tabular.pipeline.forecast_errors import ForecastErrors
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.pipeline.predict import find_copied_columns, parse_class_labels, prepend_columns
from mltune.tabular.series.backtest import Backtest
from mltune.tabular.series.frequency import Frequency
from mltune.tabular.series.history import History
from mltune.tabular.series.index import find_first_steps, find_last_steps
from mltune.tabular.series.panel import SeriesFeatures
from mltune.tabular.series.reading import parse_series_rows, read_series_table, update_history

HISTORY_KEY = "series"
ERRORS_KEY = "series_errors"
LAST_TRAINED_STEP_KEY = "last_trained_step"
_TABULAR_KEYS = ("history", "errors", "unseen_fractions")

logger = logging.getLogger("mltune")


def is_forecaster(model: FinalModel) -> bool:
    return HISTORY_KEY in model.reference


def load_history(model: FinalModel) -> History:
    return History.from_state(model.reference[HISTORY_KEY])


def build_test_window(model: FinalModel, history: History, rows: Array) -> Backtest:
    """`rows` lie in the last horizon of `history`, which is cut before that horizon."""
    origins = history.find_ends() - history.layout.horizon
    return Backtest.from_rows(history, model.schema, rows, origins)


def attach_history(model: FinalModel, dataset: Dataset, history: History) -> FinalModel:
    """Returns `model` with its intervals and `history`, which ends with the test rows."""
    y_true = np.asarray(dataset.rows.target)[dataset.validation_rows]
    backtest = dataset.build_backtest()
    errors = ForecastErrors.fit(backtest, y_true, np.asarray(model.out_of_fold))
    reference = {key: value for key, value in model.reference.items() if key not in _TABULAR_KEYS}
    reference |= {
        HISTORY_KEY: history.to_state(),
        ERRORS_KEY: vars(errors),
        LAST_TRAINED_STEP_KEY: int(dataset.get_series().final_origins.max()),
    }
    # A newer history may leave the range of the training target.
    bounds = (0, None) if dataset.shape.non_negative_target else None
    return replace(model, reference=reference, combiner=model.combiner._replace(bounds=bounds))


def predict_forecast_interval(
    model: FinalModel, backtest: Backtest, y_pred: Array, level: float
) -> tuple[Array, Array]:
    errors = ForecastErrors(**model.reference[ERRORS_KEY])
    margins = backtest.collect(lambda features: errors.compute_margins(features, level))
    low = y_pred - margins
    return np.maximum(low, 0) if model.reference["non_negative"] else low, y_pred + margins


@dataclass(frozen=True)
class ForecastRequest:
    """The rows to forecast, which are a single window."""

    history: History
    rows: Array  # indices into `history`
    features: SeriesFeatures
    labels: pd.DataFrame  # the `keep`, key and time columns


def read_forecast_request(
    model: FinalModel,
    future: Source | None,
    newer_history: Source | None,
    reading: ReadOptions,
    keep: Sequence[str] = (),
) -> ForecastRequest:
    """Without `future`, the rows are the horizon after the history, for every series."""
    history = load_history(model)
    layout = history.layout
    saved = model.schema.reading
    series = np.arange(history.series_count)
    if newer_history is not None:
        raw = _require_rows(read_series_table(layout, newer_history, reading))
        newer = parse_series_rows(history, raw, saved, reading, is_labelled=True)
        history, new_rows = update_history(history, newer)
        series = np.unique(history.series[new_rows])
    old_row_count = len(history)
    if future is None:
        if keep:
            raise InputError("`keep` copies columns of a table of future rows. Give one.")
        copied_columns = pd.DataFrame()
        history = history.append(_build_next_horizon(history, series))
        rows = np.arange(old_row_count, len(history))
        origins = history.find_ends()
    else:
        raw = _require_rows(read_series_table(layout, future, reading, keep))
        copied_columns = raw.frame[find_copied_columns(raw, keep)]
        history = history.append(parse_series_rows(history, raw, saved, reading, is_labelled=False))
        rows = np.arange(old_row_count, len(history))
        origins = _choose_origins(history, rows, raw)
    features = history.build_features(model.schema, rows, origins)
    is_new = ~np.isfinite(features.panel.target).any(1)
    if new_count := int(is_new[np.unique(features.series_indices)].sum()):
        logger.warning(f"Series with no history, forecast from the other series: {new_count:,}.")
    labels = _build_labels(history, rows).drop(columns=list(copied_columns), errors="ignore")
    return ForecastRequest(history, rows, features, prepend_columns(copied_columns, labels))


def _build_labels(history: History, rows: Array) -> pd.DataFrame:
    """Returns the keys and the time of `rows`. A key whose values are all integers is numeric."""
    columns = {}
    for name, values in history.get_key_values().items():
        labels = parse_class_labels(tuple(values)) if all(values) else values
        columns[name] = labels[history.series[rows]]
    layout = history.layout
    columns[layout.time.name] = convert_steps(layout.frequency, history.steps[rows])
    return pd.DataFrame(columns)


def build_forecast_table(
    model: FinalModel, request: ForecastRequest, level: float | None
) -> pd.DataFrame:
    y_pred = model.predict(request.features)
    table = build_backtest_table(model, Backtest.from_features(request.features), y_pred, level)
    return prepend_columns(request.labels, table)


def build_backtest_table(
    model: FinalModel, backtest: Backtest, y_pred: Array, level: float | None
) -> pd.DataFrame:
    """Returns `prediction`; and with `level`, `low` and `high`."""
    table = pd.DataFrame({"prediction": y_pred})
    if level:
        table["low"], table["high"] = predict_forecast_interval(model, backtest, y_pred, level)
    return table


def convert_steps(frequency: Frequency, steps: Array) -> Array:
    """Returns the times of `steps`: as datetime64, or as numbers."""
    times = frequency.to_times(steps)
    if frequency.has_dates:
        return times.round().astype(np.int64).astype("datetime64[s]")
    return times if (times % 1).any() else times.astype(np.int64)


def _require_rows(raw: RawTable) -> RawTable:
    if raw.frame.empty:
        raise InputError(f"{raw.source} has no rows.")
    return raw


def _build_next_horizon(history: History, series_indices: Array) -> History:
    layout = history.layout
    if layout.known:
        names = format_list(quote_value(feature.name) for feature in layout.known)
        raise InputError(
            f"The model needs the future values of its known columns: {names}. Give a table of "
            "future rows with those, the time and the series keys: mltune predict RUN FUTURE."
        )
    series = np.repeat(series_indices, layout.horizon)
    leads = np.tile(np.arange(1, layout.horizon + 1), len(series_indices))
    return replace(
        history,
        series=series,
        steps=history.find_ends()[series] + leads,
        target=np.full(len(series), np.nan),
        known=np.empty((0, len(series))),
        past=np.full((len(layout.past), len(series)), np.nan, np.float32),
    )


def _choose_origins(history: History, rows: Array, raw: RawTable) -> Array:
    """Returns the origins nearest to the end of the history whose horizons contain `rows`."""
    layout = history.layout
    series = history.series[rows]
    steps = history.steps[rows]
    ends = history.find_ends()
    max_origins = find_first_steps(series, steps, history.series_count)[series] - 1
    max_origins = np.minimum(max_origins, ends.max())
    if (is_too_late := steps > max_origins + layout.horizon).any():
        row = int(is_too_late.argmax())
        remedy = "Give newer history with --history, or tune again with a longer horizon."
        if max_origins[row] < ends[series[row]]:
            remedy = "The table must hold only future rows; give labelled rows to --history."
        raise InputError(
            f"{raw.source}, {raw.describe_row(raw.frame.index[row])}: "
            f"{layout.frequency.format_step(steps[row])} is beyond the horizon of "
            f"{format_count(layout.horizon, 'step')} after "
            f"{layout.frequency.format_step(max_origins[row])}. {remedy}"
        )
    min_origins = find_last_steps(series, steps, history.series_count)[series] - layout.horizon
    origins = ends.copy()
    origins[series] = np.clip(ends[series], min_origins, max_origins)
    is_unused = np.isfinite(history.target) & (history.steps > origins[history.series])
    if overlap_count := len(np.unique(history.series[is_unused])):
        logger.warning(
            f"Series whose rows in {raw.source} start within the history: {overlap_count:,}. They "
            "are forecast from the step before their first row. The model may have trained on them."
        )
    return origins
