"""Opening a run or an export, and the public interface of a tabular run."""

import html
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, singledispatch
from pathlib import Path

import pandas as pd

from mltune.api.base_run import BaseRun, ScriptRun
from mltune.api.export import export, find_export
from mltune.api.predictor import ExportedModel, Predictor
from mltune.api.refit import RefitTable, create_refit_request
from mltune.config.document import SpecDocument
from mltune.core.cpu import limit_blas_threads
from mltune.core.exceptions import InputError, MltuneError
from mltune.core.types import Json
from mltune.reporting import wording
from mltune.run.directory import PathLike
from mltune.run.record import RunRecord
from mltune.run.registry import find_record, plan_request
from mltune.run.session import Session
from mltune.script.record import ScriptRecord
from mltune.storage.files import translate_storage_errors
from mltune.tabular.inspection.explanation import Explanation, explain
from mltune.tabular.pipeline.forecast import build_backtest_table
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.pipeline.predict import (
    PredictOptions,
    build_prediction_table,
    parse_class_labels,
    prepend_columns,
)
from mltune.tabular.pipeline.reference import build_background
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.run.record import TableRecord
from mltune.tabular.run.scoring import attach_custom_metric

REPR_TRIAL_COUNT = 10


def load(folder: PathLike, out: PathLike | None = None) -> BaseRun | ExportedModel:
    """Opens a run or an export. No code in its directory is ever run.

    Args:
        folder: A run directory, an export directory, or a spec file that has exactly one run.
        out: With a spec file, the directory of its run.

    Returns:
        A `Run` for a table, a `ScriptRun` for a script, or the model of an export.

    Raises:
        InputError: If `folder` is none of these, or the spec has no run or several.
        MltuneError: If the stored files cannot be read.
    """
    path = Path(folder)
    if (model_directory := find_export(path)) is not None:
        with translate_storage_errors(model_directory):
            return ExportedModel(path, FinalModel.load(model_directory))
    document = SpecDocument.open(path) if path.is_file() else None
    return wrap_record(find_record(path if out is None else out, document), document)


def load_predictor(path: PathLike, out: PathLike | None = None) -> Predictor:
    """As `load`, but raises `InputError` for a run that has no model."""
    loaded = load(path, out)
    if not isinstance(loaded, Predictor):
        raise InputError(f"{loaded.folder} tuned a script, so it holds no mltune model.")
    return loaded


@singledispatch
def wrap_record(record: RunRecord, document: SpecDocument | None) -> BaseRun:
    """Returns the public object for `record`."""
    return BaseRun(record, document)


class Run(BaseRun, Predictor):
    """A run on a table: its trials, its test evaluation and its final model.

    Attributes:
        folder: The absolute path of the run directory.
    """

    record: TableRecord

    @cached_property
    def _model(self) -> FinalModel:
        model = self.record.load_serving_model()
        return attach_custom_metric(model, self.record, self._document)

    def _get_summarized_model(self) -> FinalModel:
        """Returns the model only if the run's summary describes it."""
        self.record.get_model_summary()
        return self._model

    def _set_record(self, record: RunRecord) -> None:
        super()._set_record(record)
        vars(self).pop("_model", None)

    def costs(self) -> dict[str, float]:
        """Measures the final model.

        Returns:
            `latency_ms` for one row, and `size_mb`.

        Raises:
            InputError: If the run has no final model, or its table cannot be read.
        """
        return self.record.measure_costs()

    def explain(self, by: str | Sequence[str] = ()) -> Json:
        """Computes permutation importance and partial dependence on the validation rows.

        Args:
            by: Columns by whose values the validation score is broken down.

        Returns:
            The output of `mltune explain --json`.

        Raises:
            InputError: If the run has no final model, its table has changed, or a column of `by`
                does not exist.
        """
        return self.build_explanation([by] if isinstance(by, str) else by).to_json()

    def build_explanation(self, by: Sequence[str]) -> Explanation:
        """As `explain`, but returns the typed result."""
        with limit_blas_threads():
            return explain(self.record, self._get_summarized_model(), by)

    def _get_background(self) -> Features:
        if "background" not in self._model.reference and self._model.out_of_fold is not None:
            rows = self.record.reload_unchanged_table().dataset.rows
            self._model.reference["background"] = build_background(rows, self._model.schema)
        return super()._get_background()

    def validation_table(
        self,
        interval: float | None = None,
        threshold: float | None = None,
        keep: str | Sequence[str] = (),
    ) -> pd.DataFrame:
        """Returns the out-of-fold predictions.

        Args:
            interval: The level of a prediction interval to add, such as 0.9.
            threshold: The probability above which the positive class is predicted.
            keep: Columns of the table to copy to the result.

        Returns:
            A row per validation row: its number in the table (`row`), its `actual` target, and
            the columns of `predict_table`.

        Raises:
            InputError: If the run is a clustering or has no final model, or its table has changed.
        """
        model = PredictOptions(interval, threshold).apply_to(self._get_summarized_model())
        if model.out_of_fold is None:
            raise InputError("Clusters have no out-of-fold predictions. Give a table.")
        dataset, _, cells = self.record.reload_unchanged_table(
            [keep] if isinstance(keep, str) else keep
        )
        rows = dataset.rows.take(dataset.validation_rows)
        cells = cells.iloc[dataset.validation_rows]
        actual = (
            parse_class_labels(model.task.classes)[rows.target]
            if model.task.classes
            else rows.target
        )
        if dataset.series:
            table = build_backtest_table(
                model, dataset.build_backtest(), model.out_of_fold, interval
            )
        else:
            table = build_prediction_table(model, rows.features, interval, model.out_of_fold)
        table = pd.DataFrame({"row": cells.index + 1, "actual": actual}).join(table)
        return prepend_columns(cells, table).sort_values("row", ignore_index=True)

    def export(
        self,
        out: PathLike,
        all_rows: bool = False,
        mlflow: bool = False,
        threshold: float | None = None,
    ) -> Path:
        """Writes the model without the run, for `mltune.load`.

        Args:
            out: The directory to write.
            all_rows: Whether to refit an evaluated run on every row first.
            mlflow: Whether to write an MLflow model.
            threshold: The probability above which the positive class is predicted.

        Returns:
            The path of `out`.

        Raises:
            InputError: If the run has no final model, `out` cannot be used, or `all_rows` is set
                before the run is evaluated.
        """
        model = PredictOptions(threshold=threshold).apply_to(self._get_summarized_model())
        with limit_blas_threads(), suppress(MltuneError):
            self._get_background()
        with limit_blas_threads():
            export(self.record, model, Path(out), all_rows, mlflow)
        return Path(out)

    def refit(
        self,
        data: RefitTable,
        out: PathLike,
        *,
        overrides: Sequence[str] = (),
        workers: int | None = None,
        cluster: str | None = None,
    ) -> Run:
        """Trains the final model's members on new data, with no search.

        Args:
            data: All the rows to learn from, old and new: a table, or the path of one.
            out: The directory of the new run.
            overrides: Settings of `data` and `split` keys, such as `["split.test=0"]`.
            workers: The number of concurrent jobs. By default, the usable cores.
            cluster: The address of a Dask scheduler that runs the jobs.

        Returns:
            The new run, whose weights, threshold and intervals are validated on `data`.

        Raises:
            InputError: If the run has no final model, `data` or `out` cannot be used, or the run
                needs custom code and was loaded without its spec.
        """
        request = create_refit_request(self, data, out, overrides, workers, cluster)
        return Run(Session(plan_request(request)).run(), request.document)

    def _list_fields(self) -> list[tuple[str, str]]:
        summary = self.record.summary
        fields = [
            ("Task", wording.format_task(summary, summary.metric)),
            ("Search", wording.format_search(summary)),
        ]
        fields += wording.list_leakage_fields(summary) + wording.list_validation_fields(summary)
        return fields + (wording.list_test_fields(summary) or [("Test", "not scored")])

    def __repr__(self) -> str:
        lines = (f"  {name:<18}{text}" for name, text in self._list_fields())
        return wording.escape_control_characters("\n".join([f"Run({str(self.folder)!r})", *lines]))

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (
            f"<tr>{cell('th', name)}{cell('td', html.escape(text))}</tr>"
            for name, text in self._list_fields()
        )
        trials = self.record.trials.head(REPR_TRIAL_COUNT).to_html(index=False, na_rep="")
        # The classes keep notebooks from typesetting $x$.
        title = f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.folder.name)}</b>'
        return f"{title}<table>{''.join(rows)}</table>{trials}</div>"


wrap_record.register(TableRecord, Run)
wrap_record.register(ScriptRecord, ScriptRun)
