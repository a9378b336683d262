"""Predicting with a run's model, or with an export of it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from mltune.core.cpu import ignore_warnings
from mltune.core.exceptions import InputError
from mltune.core.formatting import quote_value, suggest_name
from mltune.core.options import list_option_keys, validate_options
from mltune.run.directory import PathLike
from mltune.tabular.inspection.contributions import compute_contributions
from mltune.tabular.inspection.forecast_inputs import explain_forecast_rows
from mltune.tabular.inspection.reason_codes import build_reason_codes
from mltune.tabular.io.frames import ArrowTable, to_frame
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.sources import Source
from mltune.tabular.pipeline.forecast import (
    build_forecast_table,
    is_forecaster,
    read_forecast_request,
)
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.pipeline.predict import (
    PredictOptions,
    build_prediction_table,
    compute_column_drift,
    decode_predictions,
    iter_feature_batches,
    parse_class_labels,
    prepend_columns,
    read_single_row,
)
from mltune.tabular.preprocessing.background import load_background
from mltune.tabular.preprocessing.rows import Features

type Table = pd.DataFrame | ArrowTable | PathLike | Mapping[str, Any] | list[dict[str, Any]]
EXPLANATION_BLOCK_ROWS = 1_000
DEFAULT_REASON_COUNT = 3
PREDICTION_ARGUMENTS = ("interval", "threshold", "keep")
_NO_COLUMNS = pd.DataFrame()


class Predictor:
    """The prediction methods of a run and of an export.

    They are thread-safe, and change no process-wide setting. A `table` is a pandas, Polars or Arrow
    table, a path, a dict (one row, or a list for each column) or a list of dicts. Its columns are
    matched by name. A result has the index of a pandas `table`.
    """

    folder: Path

    @cached_property
    def _model(self) -> FinalModel:
        raise NotImplementedError

    @property
    def has_probabilities(self) -> bool:
        """Whether `predict_proba` is available."""
        return self._model.probabilities

    def _read_blocks(
        self, table: Table, keep: str | Sequence[str], reading: dict[str, object]
    ) -> Iterator[tuple[Features, pd.DataFrame]]:
        if not (keep or reading) and (row := read_single_row(self._model, table)) is not None:
            return iter([(row, _NO_COLUMNS)])
        read_options = self._resolve_reading(reading)
        return iter_feature_batches(self._model, _to_source(table), read_options, _list_names(keep))

    def _resolve_reading(self, reading: dict[str, object]) -> ReadOptions:
        reading_keys = list_option_keys(ReadOptions)
        for name in reading:
            if name not in reading_keys:
                hint = suggest_name(name, [*PREDICTION_ARGUMENTS, *reading_keys])
                raise InputError(f"Unknown argument or reading option {quote_value(name)}. {hint}")
        read_options = self._model.schema.reading
        if not reading:
            return read_options
        return validate_options(ReadOptions, read_options.to_dict() | reading, ("data",))

    @property
    def is_forecaster(self) -> bool:
        """Whether `forecast` is available: the run has a `forecast` section."""
        return is_forecaster(self._model)

    def forecast(
        self,
        future: Table | None = None,
        history: Table | None = None,
        interval: float | None = None,
        keep: str | Sequence[str] = (),
        **reading: object,
    ) -> pd.DataFrame:
        """Forecasts the series, with no training.

        Args:
            future: The rows to forecast, with the time, the series keys and the `known` columns.
                By default, the horizon after the history of every series.
            history: Newer labelled rows. They replace the saved history from their first time on.
            interval: The level of a prediction interval, such as 0.9.
            keep: Columns of `future` to copy to the result.
            **reading: The `data` keys for reading a file, such as `encoding`.

        Returns:
            The `keep` columns, the series keys, the time and `prediction`; and with `interval`,
            `low` and `high`. The rows are those of `future`, in its order.

        Raises:
            InputError: If the run has no `forecast` section, a table lacks a column or has an
                invalid cell, or a row is beyond the horizon.
        """
        if not self.is_forecaster:
            raise InputError(f"{self.folder} cannot forecast: its spec has no `forecast` section.")
        model = PredictOptions(interval).apply_to(self._model)
        with ignore_warnings():
            request = read_forecast_request(
                model,
                future=None if future is None else _to_source(future),
                newer_history=None if history is None else _to_source(history),
                reading=self._resolve_reading(reading),
                keep=_list_names(keep),
            )
            table = build_forecast_table(model, request, interval)
        return table.set_axis(future.index) if isinstance(future, pd.DataFrame) else table

    def prediction_blocks(
        self,
        table: Table,
        interval: float | None = None,
        threshold: float | None = None,
        keep: str | Sequence[str] = (),
        **reading: object,
    ) -> Iterator[pd.DataFrame]:
        """Yields the table that `mltune predict` writes, in blocks of rows.

        Args:
            table: The rows to predict.
            interval: For regression, the level of a prediction interval, such as 0.9.
            threshold: For two classes, a replacement for the saved decision threshold.
            keep: Columns of `table` to copy to the result.
            **reading: The `data` keys for reading a file, such as `encoding`.

        Yields:
            The `keep` columns; `prediction`; `p_<class>` or `std` if the model has them; and with
            `interval`, `low` and `high`.

        Raises:
            InputError: If `table` lacks a column or has an invalid cell, or an option is invalid.
        """
        model = PredictOptions(interval, threshold).apply_to(self._model)
        if self.is_forecaster:
            yield self.forecast(table, None, interval, keep, **reading).reset_index(drop=True)
            return
        blocks = self._read_blocks(table, keep, reading)
        while True:
            with ignore_warnings():  # restored before each `yield`
                if (block := next(blocks, None)) is None:
                    return
                features, copied_columns = block
                predictions = prepend_columns(
                    copied_columns, build_prediction_table(model, features, interval)
                )
            yield predictions

    def predict_table(self, table: Table, **options: Any) -> pd.DataFrame:
        """Predicts with probabilities or intervals.

        Args:
            table: The rows to predict.
            **options: The arguments of `prediction_blocks`: `interval`, `threshold`, `keep` and
                reading options.

        Returns:
            The blocks of `prediction_blocks`, concatenated.

        Raises:
            InputError: If `table` lacks a column or has an invalid cell, or an option is invalid.
        """
        return _concatenate_blocks(list(self.prediction_blocks(table, **options)), table)

    def predict(self, table: Table, threshold: float | None = None) -> pd.Series:
        """Predicts a value, a label or a cluster for each row.

        Args:
            table: The rows to predict.
            threshold: For two classes, a replacement for the saved decision threshold.

        Returns:
            A Series named `prediction`.

        Raises:
            InputError: If `table` lacks a column or has an invalid cell, or `threshold` is invalid.
        """
        if self.is_forecaster or (row := read_single_row(self._model, table)) is None:
            return self.predict_table(table, threshold=threshold)["prediction"]
        # An intermediate DataFrame would add 20% to the latency.
        with ignore_warnings():
            model = PredictOptions(threshold=threshold).apply_to(self._model)
            values = decode_predictions(model, model.predict(row))
        index = table.index if isinstance(table, pd.DataFrame) else None
        return pd.Series(values, index, name="prediction")

    def predict_proba(self, table: Table) -> pd.DataFrame:
        """Predicts class probabilities.

        Args:
            table: The rows to predict.

        Returns:
            A column for each class, in the sorted order of the labels.

        Raises:
            InputError: If the model has no probabilities, or `table` is invalid.
        """
        if not self._model.probabilities:
            raise InputError(f"The model of {self.folder} gives no probabilities. Use `predict`.")
        probabilities = self.predict_table(table).drop(columns="prediction")
        return probabilities.set_axis(sorted(parse_class_labels(self._model.task.classes)), axis=1)

    def _get_background(self) -> Features:
        if "background" not in self._model.reference:
            raise InputError("Clusters have no target, so there is nothing to explain.")
        return load_background(self._model.reference["background"], self._model.schema)

    def _iter_explanations(
        self,
        blocks: Iterator[tuple[Features, pd.DataFrame]],
        explain: Callable[[Features, pd.DataFrame], pd.DataFrame],
        copied_count: int,
    ) -> Iterator[pd.DataFrame]:
        """Yields `explain(features, cells)`, after the first `copied_count` columns of cells."""
        for features, cells in blocks:
            if not len(features):  # one placeholder row gives the header
                placeholder = self._get_background().take(slice(1))
                header = explain(placeholder, cells.reindex([0]))[:0]
                yield prepend_columns(cells.iloc[:, :copied_count], header)
            for start in range(0, len(features), EXPLANATION_BLOCK_ROWS):
                rows = slice(start, start + EXPLANATION_BLOCK_ROWS)
                with ignore_warnings():
                    explanation = explain(features.take(rows), cells.iloc[rows])
                yield prepend_columns(cells.iloc[rows, :copied_count], explanation)

    def _explain_forecast(
        self, future: Table, top: int | None, keep: str | Sequence[str], reading: dict[str, object]
    ) -> pd.DataFrame:
        with ignore_warnings():
            request = read_forecast_request(
                self._model,
                _to_source(future),
                None,
                self._resolve_reading(reading),
                _list_names(keep),
            )
            return explain_forecast_rows(self._model, request, top)

    def iter_contributions(
        self, table: Table, keep: str | Sequence[str] = (), **reading: object
    ) -> Iterator[pd.DataFrame]:
        """Yields `contributions` in blocks of rows. `reading` is as for `prediction_blocks`."""
        if self.is_forecaster:
            yield self._explain_forecast(table, None, keep, reading)
            return
        background = self._get_background()
        keep = _list_names(keep)
        yield from self._iter_explanations(
            blocks=self._read_blocks(table, keep, reading),
            explain=lambda features, _: compute_contributions(self._model, features, background),
            copied_count=len(keep),
        )

    def contributions(self, table: Table, keep: str | Sequence[str] = ()) -> pd.DataFrame:
        """Computes Shapley values.

        Args:
            table: The rows to explain.
            keep: Columns of `table` to copy to the result.

        Returns:
            For each row, `base` and a value for each feature, which sum to its prediction. For
            classes, that is the probability of the positive class, or of the predicted `class`.

        Raises:
            InputError: If the model is a clustering, or `table` is invalid.
        """
        return _concatenate_blocks(list(self.iter_contributions(table, keep)), table)

    def iter_reason_codes(
        self,
        table: Table,
        top: int = DEFAULT_REASON_COUNT,
        keep: str | Sequence[str] = (),
        **reading: object,
    ) -> Iterator[pd.DataFrame]:
        """Yields `reason_codes` in blocks of rows. `reading` is as for `prediction_blocks`."""
        if not isinstance(top, Integral) or top < 1:
            raise InputError(f"`top` must be a positive integer; got {top!r}.")
        if self.is_forecaster:
            yield self._explain_forecast(table, top, keep, reading)
            return
        background = self._get_background()
        keep = _list_names(keep)
        feature_names = [feature.name for feature in self._model.schema.features]
        yield from self._iter_explanations(
            blocks=self._read_blocks(table, [*keep, *feature_names], reading),
            explain=lambda features, cells: build_reason_codes(
                self._model, features, background, cells.iloc[:, len(keep) :], top
            ),
            copied_count=len(keep),
        )

    def reason_codes(
        self, table: Table, top: int = DEFAULT_REASON_COUNT, keep: str | Sequence[str] = ()
    ) -> pd.DataFrame:
        """Lists each row's largest `contributions`, by absolute value.

        Args:
            table: The rows to explain.
            top: The number of contributions for each row, if the model has that many features.
            keep: Columns of `table` to copy to the result.

        Returns:
            The columns of `predict_table`; `base`; and for i from 1 to `top`, `column_i`, `value_i`
            (the input cell, as text) and `contribution_i`.

        Raises:
            InputError: If the model is a clustering, or `table` or `top` is invalid.
        """
        return _concatenate_blocks(list(self.iter_reason_codes(table, top, keep)), table)

    def drift(self, table: Table) -> pd.Series:
        """Compares the distribution of each column with that in training.

        Args:
            table: New rows.

        Returns:
            The total variation distance by column, in descending order. Dates are excluded.

        Raises:
            InputError: If the model has no training profile, or `table` is invalid.
        """
        if (profile := self._model.profile) is None:
            raise InputError(f"{self.folder} has no profile of its table. Train it again.")
        counts = sum(
            profile.count_bins(features) for features, _ in self._read_blocks(table, (), {})
        )
        return compute_column_drift(self._model, counts)  # type: ignore[arg-type]


def _to_source(table: Table) -> Source:
    return Path(table) if isinstance(table, str | os.PathLike) else to_frame(table)


def _list_names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _concatenate_blocks(blocks: list[pd.DataFrame], table: Table) -> pd.DataFrame:
    joined = pd.concat(blocks, ignore_index=True) if len(blocks) > 1 else blocks[0]
    return joined.set_axis(table.index) if isinstance(table, pd.DataFrame) else joined


class ExportedModel(Predictor):
    """The model of an export, as `mltune.load` returns it."""

    def __init__(self, directory: Path, model: FinalModel) -> None:
        self.folder = directory
        self._model = model

    def __repr__(self) -> str:
        return f"ExportedModel({str(self.folder)!r})"
