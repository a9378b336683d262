"""One regressor for all series, trained on a sample of (series, origin, lead) rows."""

from dataclasses import asdict, dataclass, replace
from typing import Protocol

import numpy as np

from mltune.core.task import Task
from mltune.core.types import Array, Json
from mltune.tabular.metrics import Scorer
from mltune.tabular.models.base import FitContext, Model, ModelOptions, Progress
from mltune.tabular.models.forecast_base import HistoryForecaster
from mltune.tabular.preprocessing.rows import Fold, Rows
from mltune.tabular.series.panel import Panel
from mltune.tabular.transformers.lag_features import Cells, LagFeatures, LagSettings

REGRESSION = Task("regression")
MIN_TRAINING_ROWS = 8  # with fewer, the forecast is the latest value
BLOCK_ROWS = 2**15
OUTLIER_QUANTILE = 0.001  # scaled targets and weights are clipped to this quantile
MAX_WEIGHT_QUANTILE = 0.99


@dataclass(frozen=True)
class Objective:
    loss: str
    quantile: float | None = None


class LagConfig(Protocol):
    @property
    def rows(self) -> int: ...
    @property
    def recency(self) -> float: ...
    def build_settings(self, panel: Panel) -> LagSettings: ...
    def select_objective(self, scorer: Scorer) -> Objective: ...
    def build_regressor_options(self, objective: Objective, row_count: int) -> ModelOptions: ...


def sample_cells(
    features: LagFeatures, max_rows: int, recency: float, rng: np.random.Generator
) -> Cells:
    """Samples rows with an observed target. The oldest is `exp(-recency)` as likely as the last."""
    panel = features.panel
    lead_count = 1 if features.settings.is_recursive else panel.horizon
    series, times = np.nonzero(~np.isnan(panel.target))
    if len(times) * lead_count <= max_rows and not recency:
        counts = np.full(len(times), lead_count)
    else:
        weights = np.exp(recency * (times - panel.length) / panel.length)
        expected_counts = np.minimum(weights * max_rows / weights.sum(), weights * lead_count)
        counts = (expected_counts + rng.random(len(times))).astype(int)
    indices = np.repeat(np.arange(len(times)), counts)
    # The repeats of a cell take evenly spaced leads from a random start, so they are distinct.
    ranks = np.arange(len(indices)) - np.repeat(np.cumsum(counts) - counts, counts)
    starts = rng.integers(lead_count, size=len(times))[indices]
    leads = 1 + (starts + ranks * lead_count // counts[indices]) % lead_count
    return features.locate_cells(series[indices], times[indices] - leads, times[indices])


def _compute_weights(metric: str, scales: Array, series_scales: Array, y_true: Array) -> Array:
    """Returns weights under which the loss on scaled targets approximates `metric`."""
    if metric == "mase":
        weights = scales / series_scales
    elif metric in ("smape", "mape"):
        weights = scales / (np.abs(y_true) + series_scales)
    else:
        weights = scales
    return np.minimum(weights, np.quantile(weights, MAX_WEIGHT_QUANTILE))


class LagForecaster(HistoryForecaster):
    def __init__(self, config: LagConfig, seed: int, state: Json | None) -> None:
        super().__init__(state)
        self.config = config
        self.seed = seed
        self.regressor: Model | None = None
        if state and state["regressor"]:
            flag_columns = tuple(state["settings"]["flag_columns"])
            self.settings = LagSettings(**state["settings"] | {"flag_columns": flag_columns})
            self.objective = Objective(**state["objective"])
            self.row_count = state["row_count"]
            options = config.build_regressor_options(self.objective, self.row_count)
            self.regressor = options.build(REGRESSION, seed, state["regressor"])

    def _build_training_rows(self, panel: Panel, metric: str, budget: float) -> Rows | None:
        features = LagFeatures(panel, self.settings)
        rng = np.random.default_rng(self.seed)
        cells = sample_cells(features, round(self.config.rows * budget), self.config.recency, rng)
        rows = features.build_rows(cells)
        usable = np.flatnonzero(rows.scales > 0)
        if len(usable) < MIN_TRAINING_ROWS:
            return None
        y_true = panel.target[cells.series, cells.times][usable]
        scales = rows.scales[usable]
        target = (y_true - rows.centres[usable]) / scales
        bounds = np.quantile(target, [OUTLIER_QUANTILE, 1 - OUTLIER_QUANTILE])
        weights = _compute_weights(metric, scales, panel.scales[cells.series[usable]], y_true)
        return Rows(rows.features.take(usable), np.clip(target, *bounds), weights)

    def fit(self, panel: Panel, context: FitContext, budget: float) -> Progress:
        super().fit(panel, context, budget)
        self.settings = self.config.build_settings(panel)
        self.objective = self.config.select_objective(context.scorer)
        self.regressor = None
        rows = self._build_training_rows(panel, context.scorer.name, budget)
        if rows is None:
            return Progress(budget_spent=budget, finished=budget >= 1)
        self.row_count = len(rows)
        options = self.config.build_regressor_options(self.objective, self.row_count)
        self.regressor = options.build(REGRESSION, self.seed)
        regressor_context = replace(
            context, fold=Fold(rows, None), scorer=Scorer("mae", REGRESSION), schema=None
        )
        progress = self.regressor.advance(regressor_context, options.get_budget(1))
        return Progress(
            budget_spent=budget,
            finished=budget >= 1 or progress.timed_out,
            diverged=progress.diverged,
            timed_out=progress.timed_out,
        )

    def _predict_cells(self, regressor: Model, features: LagFeatures, cells: Cells) -> Array:
        y_pred = np.empty(len(cells.series))
        for start in range(0, len(y_pred), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            rows = features.build_rows(Cells(*(column[block] for column in cells)))
            y_pred[block] = rows.centres + rows.scales * regressor.predict(rows.features)
        return y_pred

    def extrapolate(self, panel: Panel) -> Array:
        if self.regressor is None:
            latest_indices = panel.length - 1 - np.isnan(panel.target[:, ::-1]).argmin(1)
            latest_values = np.take_along_axis(panel.target, latest_indices[:, None], 1)
            return np.repeat(latest_values, panel.horizon, 1)
        features = LagFeatures(panel, self.settings)
        forecasts = np.full((panel.series_count, panel.horizon), np.nan)
        stride = 1 if self.settings.is_recursive else panel.horizon
        for start in range(panel.length, panel.length + panel.horizon, stride):
            series, offsets = np.indices((panel.series_count, stride)).reshape(2, -1)
            cells = features.locate_cells(series, np.full(len(series), start - 1), start + offsets)
            y_pred = self._predict_cells(self.regressor, features, cells)
            forecasts[cells.series, cells.times - panel.length] = y_pred
            if self.settings.is_recursive:
                features.history.set_column(start, forecasts[:, start - panel.length])
        return forecasts

    def to_state(self, resumable: bool) -> Json:
        state = super().to_state(resumable)
        if self.regressor is None:
            return state | {"regressor": None}
        return state | {
            "regressor": self.regressor.to_state(resumable=False),
            "settings": asdict(self.settings),
            "objective": asdict(self.objective),
            "row_count": self.row_count,
        }
