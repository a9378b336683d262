"""Predictions for new rows, as a table."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mltune.core.exceptions import InputError
from mltune.core.formatting import format_count, format_list, quote_value, suggest_name
from mltune.core.notes import Note, Severity
from mltune.core.prefetch import prefetch
from mltune.core.shell import format_shell_command
from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import RawTable, match_names
from mltune.tabular.io.sources import Source, read_chunks
from mltune.tabular.parsing.column import ParseError
from mltune.tabular.parsing.single_row import get_single_row
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.preprocessing.schema import Schema, count_unseen_rows

BLOCK_CELLS = 2_000_000
MIN_BLOCK_ROWS = 1000
MIN_DRIFT_ROWS = 30
MAX_DRIFT_ROWS = 5_000  # sampled from each chunk
DRIFT_THRESHOLD = 0.15  # total variation distance, in excess of sampling noise

logger = logging.getLogger("mltune")


def parse_class_labels(classes: tuple[str, ...]) -> Array:
    """Return the labels as integers or booleans if all parse as such, and otherwise as text."""
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in classes):
        return np.array(classes).astype(np.int64)
    if set(classes) == {"True", "False"}:
        return np.array(classes) == "True"
    return np.array(classes, object)


@dataclass(frozen=True)
class PredictOptions:
    """The options of a prediction."""

    interval: float | None = None
    threshold: float | None = None

    def apply_to(self, model: FinalModel) -> FinalModel:
        """Validate the options against `model`, and return it with `threshold`."""
        for name, value in (("interval", self.interval), ("threshold", self.threshold)):
            if value is not None and not 0 < value < 1:
                raise InputError(f"`{name}` must be between 0 and 1, exclusive; got {value:g}.")
        if self.interval and model.task.kind != "regression":
            raise InputError(f"`interval` requires regression; the task is {model.task.kind}.")
        if self.threshold is None:
            return model
        if model.task.positive is None:
            raise InputError("`threshold` requires a target with two classes.")
        updated = replace(model, scorer=replace(model.scorer, threshold=self.threshold))
        updated.reuse_decoded_members(model)
        return updated


def iter_feature_batches(
    model: FinalModel, source: Source, reading: ReadOptions, keep: Sequence[str] = ()
) -> Iterator[tuple[Features, pd.DataFrame]]:
    """Yield the features and the `keep` columns of `source`, in blocks and in row order.

    After the last block, log unseen levels, out-of-range values and drift.
    """
    schema = model.schema.apply_overrides(reading)
    unseen_counts = np.zeros(len(schema.categorical), int)
    far_counts = np.zeros(len(schema.numeric_names), int)
    bin_counts = np.zeros(1)
    notes: tuple[Note, ...] = ()
    block_rows = BLOCK_CELLS // (len(schema.features) + len(model.task.classes))
    block_rows = max(block_rows, MIN_BLOCK_ROWS)
    required = schema.column_request
    chunks = read_chunks(source, reading, replace(required, as_text=[*required.as_text, *keep]))
    for table in chunks if isinstance(source, pd.DataFrame) else prefetch(chunks):
        features = schema.read(table, reading, _format_parse_error)
        notes = table.notes
        copied_columns = table.frame[find_copied_columns(table, keep)]
        unseen_counts += count_unseen_rows(features)
        far_counts += model.count_outlier_rows(features)
        if model.profile and len(features) >= MIN_DRIFT_ROWS:
            sample = features.take(get_subsample_slice(len(features), MAX_DRIFT_ROWS))
            bin_counts = bin_counts + model.profile.count_bins(sample)
        for start in range(0, max(len(features), 1), block_rows):
            rows = slice(start, start + block_rows)
            yield features.take(rows), copied_columns.iloc[rows]
    _log_notes(
        schema,
        unseen_counts,
        far_counts,
        [*notes, *map(Note.warning, _describe_drift(model, bin_counts))],
    )


def read_single_row(model: FinalModel, table: object) -> Features | None:
    """The fast path for a single row. Return None if `table` needs the general reader."""
    row = get_single_row(table)
    if row is None or (features := model.schema.read_row(row)) is None:
        return None
    features = features.materialize()
    _log_notes(model.schema, count_unseen_rows(features), model.count_outlier_rows(features))
    return features


def _log_notes(
    schema: Schema, unseen_counts: Array, far_counts: Array, notes: Sequence[Note] = ()
) -> None:
    unseen_notes = schema.describe_unseen_levels(unseen_counts, "Rows")
    for note in (*notes, *unseen_notes, *schema.describe_outliers(far_counts, "Rows")):
        is_warning = note.severity == Severity.WARNING
        logger.log(logging.WARNING if is_warning else logging.INFO, note.message)


def find_copied_columns(table: RawTable, names: Sequence[str]) -> list[str]:
    columns = []
    for name, match in zip(names, match_names(names, table.frame), strict=True):
        if match is None:
            hint = suggest_name(name, table.frame)
            raise InputError(f"{table.source} has no {quote_value(name)} to keep. {hint}")
        columns.append(match)
    return columns


def compute_column_drift(model: FinalModel, bin_counts: Array) -> pd.Series:
    """Return drift in descending order. Dates are excluded, as new rows are always later."""
    assert model.profile is not None
    schema = model.schema
    names = [*schema.numeric_sources, *(feature.name for feature in schema.categorical)]
    drift = pd.Series(model.profile.compute_drift(bin_counts), names, name="drift")
    date_names = [feature.name for feature in schema.features if feature.parts]
    return drift.drop(date_names).groupby(level=0).max().sort_values(ascending=False)


def _describe_drift(model: FinalModel, bin_counts: Array) -> list[str]:
    if bin_counts.ndim < 2 or not len(bin_counts):
        return []
    drift = compute_column_drift(model, bin_counts)
    # Sampling noise alone gives about 1 / sqrt(rows).
    drifted = drift[drift > DRIFT_THRESHOLD + 2 / np.sqrt(bin_counts[0].sum())]
    if not len(drifted):
        return []
    details = format_list(f"{name} ({fraction:.0%})" for name, fraction in drifted.items())
    columns = format_count(len(drifted), "column")
    return [f"{columns} drifted from training, by this fraction of the rows: {details}."]


def prepend_columns(copied_columns: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Prepend `copied_columns` to `table`, with a suffix on any name that collides."""
    if not len(copied_columns.columns):
        return table
    renamed = copied_columns.rename(columns={name: f"{name} (kept)" for name in table})
    return pd.concat([renamed.reset_index(drop=True), table], axis=1)


def _format_parse_error(error: ParseError) -> str:
    return error.message(
        lambda key, value: f"add --set {format_shell_command(f'data.{key}={value}')}"
    )


def build_prediction_table(
    model: FinalModel,
    features: Features,
    level: float | None = None,
    y_pred: Array | None = None,
) -> pd.DataFrame:
    """`level` adds prediction intervals. `y_pred`, if given, replaces the model's predictions."""
    classes = model.task.classes
    deviations = None
    if y_pred is None and len(features):
        y_pred = model.predict(features)
        deviations = model.predict_std(features)
    elif y_pred is None:
        y_pred = np.empty((0, len(classes)) if classes else 0)
    columns = {"prediction": decode_predictions(model, y_pred)}
    if deviations is not None:
        columns["std"] = deviations
    if level:
        columns["low"], columns["high"] = model.predict_interval(features, y_pred, level)
    if classes and model.probabilities:
        order = np.argsort(parse_class_labels(classes), kind="stable")
        columns |= {f"p_{classes[index]}": y_pred[:, index] for index in order}
    return pd.DataFrame(columns)


def decode_predictions(model: FinalModel, y_pred: Array) -> Array:
    """Return class labels for classification, and `y_pred` unchanged for other tasks."""
    classes = model.task.classes
    return parse_class_labels(classes)[model.scorer.predict_labels(y_pred)] if classes else y_pred
