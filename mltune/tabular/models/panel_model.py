"""Base classes of the model families that forecast a `Panel`."""

import threading
from abc import abstractmethod
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from mltune.core.exceptions import SpecKeyError
from mltune.core.task import TableShape, TaskKind
from mltune.core.types import Array
from mltune.tabular.models.base import FitContext, Model, ModelOptions, Progress
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.series.panel import Panel, SeriesShape, require_series


class Forecaster(Model):
    """Its state holds no history: every forecast receives a panel, which may be a newer one.

    A subclass calls `super().__init__()`.
    """

    def __init__(self) -> None:
        # Rows are predicted in blocks and on threads, and a panel is forecast only once.
        self._forecasts: WeakKeyDictionary[Panel, Array] = WeakKeyDictionary()
        self._lock = threading.Lock()

    @abstractmethod
    def fit(self, panel: Panel, context: FitContext, budget: float) -> Progress:
        """Trains on the history in `panel`. It must not read `context.fold.validation`."""

    @abstractmethod
    def forecast(self, panel: Panel) -> Array:
        """Returns finite (series, horizon) values, also for a series with no history."""

    def advance(self, context: FitContext, budget: float) -> Progress:
        self._forecasts.clear()
        return self.fit(require_series(context.fold.train.features).panel, context, budget)

    def predict(self, features: Features) -> Array:
        """A row of the history has no forecast, and gets NaN."""
        rows = require_series(features)
        y_pred = np.full(len(rows), np.nan)
        is_future = rows.leads > 0
        if is_future.any():
            with self._lock:
                if rows.panel not in self._forecasts:
                    self._forecasts[rows.panel] = self.forecast(rows.panel)
                forecasts = self._forecasts[rows.panel]
            y_pred[is_future] = forecasts[rows.series_indices[is_future], rows.leads[is_future] - 1]
        return y_pred


class ForecasterOptions(ModelOptions):
    tasks: ClassVar[tuple[TaskKind, ...]] = ("regression",)

    def check(self, shape: TableShape) -> None:
        require_series_shape(shape, self.type)
        if self.features.list_active(shape):
            message = f"`{self.type}` derives its features from the history. Remove this section."
            raise SpecKeyError(("features",), message)


def require_series_shape(shape: TableShape, model_type: str) -> SeriesShape:
    if not isinstance(shape, SeriesShape):
        message = f"`{model_type}` forecasts time series. Set `forecast.horizon`, or --horizon."
        raise SpecKeyError(("model", "type"), message)
    return shape
