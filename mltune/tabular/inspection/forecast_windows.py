"""The history, forecast and interval of single series, for a report."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.evaluation.breakdown import rank_series
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.pipeline.forecast import (
    build_backtest_table,
    build_test_window,
    convert_steps,
    load_history,
)
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.run.evaluate import PREDICTION_INTERVAL_LEVEL
from mltune.tabular.run.record import TableRecord
from mltune.tabular.series.backtest import Backtest

SERIES_PER_GROUP = 3
HISTORY_HORIZONS = 3
MIN_HISTORY_STEPS = 24


@dataclass(frozen=True)
class SeriesWindow:
    name: str
    score: float
    history: pd.Series  # by time
    forecast: pd.DataFrame  # by time: `actual`, `prediction`, `low` and `high`


@dataclass(frozen=True)
class WindowSample:
    is_test: bool  # otherwise the window is the last one of validation
    metric: str
    largest: list[SeriesWindow]
    worst: list[SeriesWindow]  # of the other series


def sample_forecast_window(record: TableRecord, model: FinalModel) -> WindowSample:
    """The test window is used only once the run is evaluated."""
    is_test = record.state.test is not None
    load_window = _load_test_window if is_test else _load_validation_window
    backtest, y_true, y_pred = load_window(record, model)
    scorer = model.scorer.without_code
    rows = ScoringRows(y_true, None, None, False, np.arange(len(y_true)), backtest.scales)
    scores = rank_series(scorer, rows.weight_for_metric(scorer.name), y_pred, backtest)
    table = build_backtest_table(model, backtest, y_pred, PREDICTION_INTERVAL_LEVEL)
    table = table.assign(actual=y_true).set_axis(backtest.leads)
    panel = backtest.windows[0].features.panel
    history_length = min(max(HISTORY_HORIZONS * panel.horizon, MIN_HISTORY_STEPS), panel.length)

    def build_window(series_index: int) -> SeriesWindow:
        leads = np.arange(1 - history_length, panel.horizon + 1)
        times = convert_steps(panel.frequency, panel.origins[series_index] + leads)
        forecast = table[backtest.series_indices == series_index].reindex(leads[history_length:])
        return SeriesWindow(
            name=backtest.series_names[series_index],
            score=scores[series_index],
            history=pd.Series(panel.target[series_index, -history_length:], times[:history_length]),
            forecast=forecast.set_axis(times[history_length:]),
        )

    volumes = pd.Series(np.abs(y_true)).groupby(backtest.series_indices).sum()
    largest = volumes.nlargest(SERIES_PER_GROUP).index
    worst = scores.index.drop(largest)[:SERIES_PER_GROUP]
    return WindowSample(
        is_test, scorer.name, list(map(build_window, largest)), list(map(build_window, worst))
    )


def _load_test_window(record: TableRecord, model: FinalModel) -> tuple[Backtest, Array, Array]:
    history = load_history(model)
    origins = history.find_ends() - history.layout.horizon
    rows = np.flatnonzero(history.steps > origins[history.series])
    backtest = build_test_window(model, history, rows)
    return backtest, history.target[rows], backtest.collect(model.predict)


def _load_validation_window(
    record: TableRecord, model: FinalModel
) -> tuple[Backtest, Array, Array]:
    dataset = record.reload_unchanged_table().dataset
    backtest = dataset.build_backtest()
    positions, features = backtest.windows[-1]
    y_true = np.asarray(dataset.rows.target)[dataset.validation_rows[positions]]
    last_window = replace(Backtest.from_features(features), series_names=backtest.series_names)
    return last_window, y_true, np.asarray(model.out_of_fold)[positions]
