"""`predict --like`: predictions in the columns and row order of a sample submission."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from mltune.api.predictor import Predictor
from mltune.core.exceptions import InputError
from mltune.core.formatting import format_count, format_list, quote_value
from mltune.core.options import validate_options
from mltune.core.shell import format_shell_command
from mltune.core.types import Array, Json
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest, match_names
from mltune.tabular.io.sources import read_chunks, read_table
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.run.record import TableRecord

log = logging.getLogger("mltune")

type ValueKind = Literal["labels", "probabilities"]


@dataclass(frozen=True)
class Sample:
    """A sample submission. Its first column is the id, and the others are to be predicted."""

    path: Path
    cells: pd.DataFrame

    @classmethod
    def read(cls, path: Path) -> Sample:
        options = ReadOptions(header=True, missing=())
        names = list(next(read_chunks(path, options, ColumnRequest())).frame)
        cells = read_table(path, options, ColumnRequest(as_text=names, every_row=True)).frame
        if not names[1:]:
            raise InputError(
                f"--like {path} has only the column {quote_value(names[0])}. A sample submission "
                "has an id column, and then the columns to predict."
            )
        return cls(path, cells.reset_index(drop=True))

    @property
    def ids(self) -> pd.Series:
        return self.cells.iloc[:, 0]

    @property
    def values(self) -> pd.DataFrame:
        return self.cells.iloc[:, 1:]


def build_submission(
    predictor: Predictor,
    data: Path,
    sample_path: Path,
    value_kind: ValueKind | None,
    threshold: float | None,
    reading: Json,
) -> pd.DataFrame:
    """Returns the sample, with the predictions for `data` in place of its values."""
    if str(data) == "-":
        raise InputError("--like reads DATA twice, so it cannot be standard input. Give a file.")
    model = predictor._model
    sample = Sample.read(sample_path)
    sources = _select_sources(sample, model, value_kind)
    options = validate_options(ReadOptions, model.schema.reading.to_dict() | reading, ("data",))
    header = next(read_chunks(data, options, model.schema.column_request)).frame
    id_name = match_names([str(sample.ids.name)], header)[0]
    arguments: dict[str, Any] = reading | {"threshold": threshold, "keep": id_name or ()}
    predictions = predictor.predict_table(data, **arguments)
    if id_name is None:
        rows = _match_row_numbers(sample, data, len(predictions))
    else:
        rows = _match_ids(sample, data, predictions.iloc[:, 0])
    columns = {name: predictions[source].to_numpy()[rows] for name, source in sources.items()}
    mapping = format_list(f"{quote_value(name)} is `{source}`" for name, source in sources.items())
    has_choice = len(sources) == 1 and model.task.positive is not None and value_kind is None
    log.info(
        f"In the submission, {mapping}.{' Override with --like-values.' if has_choice else ''}"
    )
    return sample.cells.assign(**columns)


def _select_sources(
    sample: Sample, model: FinalModel, value_kind: ValueKind | None
) -> dict[str, str]:
    """Maps each value column of `sample` to a column of the prediction table."""
    names = list(sample.values)
    classes = model.task.classes
    if value_kind and not classes:
        raise InputError(f"--like-values requires classification; the task is {model.task.kind}.")
    if len(names) > 1:
        labels = [_match_class(name, classes) for name in names]
        if value_kind == "labels" or None in labels or sorted(map(str, labels)) != sorted(classes):
            expected = f", or a probability for each of {format_list(classes)}" if classes else ""
            raise InputError(
                f"--like {sample.path} has the columns {format_list(names)} after its id, and "
                f"the model gives one prediction{expected}."
            )
    elif not classes or (value_kind or _infer_value_kind(sample, model)) == "labels":
        return {names[0]: "prediction"}
    elif model.task.positive is None:
        raise InputError(
            f"--like {sample.path} has one column to predict, and the model has probabilities "
            f"for {len(classes)} classes. Give a sample with a column for each class."
        )
    else:
        labels = [classes[model.task.positive]]
    if not model.probabilities:
        raise InputError(f"--like {sample.path} needs probabilities, and the model gives none.")
    return {name: f"p_{label}" for name, label in zip(names, labels, strict=True)}


def _match_class(column_name: str, classes: Sequence[str]) -> str | None:
    """Returns the longest class that is `column_name` or its suffix, as 2 is in `Class_2`."""
    labels = (label for label in classes if f"_{column_name}".endswith(f"_{label}"))
    return max(labels, key=len, default=None)


def _infer_value_kind(sample: Sample, model: FinalModel) -> ValueKind:
    if model.task.positive is None:
        return "labels"
    texts = sample.values.iloc[:, 0].dropna().astype("str")
    numbers = pd.to_numeric(texts, errors="coerce")
    if not numbers.between(0, 1).all():
        return "labels"
    if not texts.isin(model.task.classes).all():
        return "probabilities"
    # A constant 0 or 1 is a placeholder for either kind, so the run's metric decides.
    is_placeholder = texts.nunique() <= 1
    if is_placeholder and model.probabilities and model.scorer.metric.reads != "labels":
        return "probabilities"
    return "labels"


def _match_ids(sample: Sample, data: Path, data_ids: pd.Series) -> Array:
    """Returns the row of `data` for each row of `sample`."""
    index = pd.Index(data_ids.astype("str"))
    sample_ids = sample.ids.astype("str")
    name = quote_value(sample.ids.name)
    if index.equals(pd.Index(sample_ids)):
        return np.arange(len(index))
    if not index.is_unique:
        duplicate = quote_value(index[index.duplicated()][0])
        raise InputError(f"{data}: {name} repeats {duplicate}. --like needs one row for each id.")
    rows = index.get_indexer(pd.Index(sample_ids))
    if len(missing_ids := sample_ids[rows < 0]):
        raise InputError(
            f"{data} lacks {format_count(len(missing_ids), 'id')} of {sample.path}, such as "
            f"{quote_value(missing_ids.iloc[0])} in {name}. Give the table that the sample is for."
        )
    if omitted_count := len(index) - len(np.unique(rows)):
        log.warning(f"Omitted, as not in {sample.path}: {format_count(omitted_count, 'row')}.")
    return rows


def _match_row_numbers(sample: Sample, data: Path, row_count: int) -> Array:
    """For a table without the id column, accepts only ids that number its rows from 0 or 1."""
    rows = np.arange(row_count)
    numbers = pd.to_numeric(sample.ids, errors="coerce")
    if not (np.array_equal(numbers, rows) or np.array_equal(numbers, rows + 1)):
        raise InputError(
            f"{data} has no column {quote_value(sample.ids.name)}, and the ids of {sample.path} "
            f"do not number its {format_count(row_count, 'row')}. Add that column."
        )
    return rows


def warn_about_unused_rows(record: TableRecord) -> None:
    """Shows the command that trains on every labelled row, if the final model was not."""
    counts = record.state.table.rows
    is_refitted = all(member.fold is None for member in record.saved_model.members)
    has_holdout = not is_refitted and (counts.folds == 1 or record.state.table.scope == "time")
    if not (counts.test or has_holdout):
        return
    run = record.summary.run
    argv = ["mltune", "refit", run, "--data", record.spec.data.path or "FILE"]
    command = format_shell_command(*argv, "--out", f"{run}-all", "--set", "split.test=0")
    log.warning(f"This model was not trained on every labelled row. To train on all: {command}")
