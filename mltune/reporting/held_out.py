"""The report's charts of the test predictions."""

from typing import NamedTuple

import numpy as np

from mltune.core.types import Array, Json
from mltune.reporting.charts import BLUE, DARK_GREY, GREY, Section, draw_heat_map, truncate_label
from mltune.tabular.metrics import count_above_thresholds
from mltune.tabular.run.record import TableRecord

MAX_HISTOGRAM_BINS = 40
MAX_ROC_CURVES = 10
MAX_LEGEND_ROWS = 5
MAX_CALIBRATION_BINS = 10
MIN_CALIBRATION_BIN_ROWS = 25


class _Predictions(NamedTuple):
    y_true: Array  # (rows,): targets or class indices
    y_pred: Array  # (rows,), or probabilities of shape (rows, classes)
    weights: Array


def build_test_section(record: TableRecord, sample: Json | None) -> Section:
    section = Section("Test predictions")
    if not sample or (test := record.state.test) is None:
        return section
    row_count = len(sample["truth"])
    weights = sample.get("weights", np.ones(row_count))
    predictions = _Predictions(sample["truth"], sample["predicted"], weights)
    if row_count < test.rows:
        section.text = f"Curves and points show {row_count:,} of the test rows. "
    if "weights" in sample:
        section.text += "Curves and histograms are weighted; points and counts are not."
    elif test.weighted:
        section.text += "The charts count rows, unweighted."
    if record.task.kind == "regression":
        _add_residual_charts(section, predictions)
        return section
    if confusion := test.confusion:
        with section.add_chart("Confusion matrix", "predicted", "actual") as axes:
            counts = np.array(confusion.counts)
            draw_heat_map(axes, counts, confusion.labels, confusion.labels, "Blues")
    _add_roc_chart(section, record, predictions)
    if "log_loss" in test.metrics:
        _add_calibration_chart(section, record, predictions)
    return section


def _add_residual_charts(section: Section, predictions: _Predictions) -> None:
    y_true, y_pred, weights = predictions
    residuals = y_true - y_pred
    with section.add_chart("Residuals", "predicted", "actual - predicted") as axes:
        axes.plot(y_pred, residuals, ".", color=BLUE, alpha=0.4, ms=4, rasterized=True)
        axes.axhline(0, color=DARK_GREY, linewidth=0.8)
    with section.add_chart("Residual distribution", "actual - predicted", "rows") as axes:
        bin_count = min(MAX_HISTOGRAM_BINS, len(residuals) // 5 + 2)
        axes.hist(residuals, bin_count, weights=weights, color=BLUE)


def _add_roc_chart(section: Section, record: TableRecord, predictions: _Predictions) -> None:
    y_true, y_pred, weights = predictions
    classes = record.task.classes
    positive = record.task.positive
    class_indices = [
        index
        for index in (range(len(classes))[:MAX_ROC_CURVES] if positive is None else [positive])
        if weights[y_true == index].any() and weights[y_true != index].any()
    ]
    with section.add_chart("ROC", "false positive rate", "true positive rate") as axes:
        lines = []
        for index in class_indices:
            _, true_positives, false_positives = count_above_thresholds(
                y_true == index, y_pred[:, index], weights
            )
            lines += axes.plot(
                np.append(0, false_positives) / false_positives[-1],
                np.append(0, true_positives) / true_positives[-1],
            )
        axes.plot([0, 1], [0, 1], color=GREY, linestyle="--")
        labels = [truncate_label(classes[index], 16) for index in class_indices]
        column_count = 2 if len(labels) > MAX_LEGEND_ROWS else 1
        axes.legend(lines, labels, loc="lower right", ncols=column_count)


def _add_calibration_chart(
    section: Section, record: TableRecord, predictions: _Predictions
) -> None:
    y_true, y_pred, weights = predictions
    if (positive := record.task.positive) is None:
        probabilities = y_pred.max(axis=1)
        outcomes = y_true == y_pred.argmax(axis=1)
        label = "the predicted class"
    else:
        probabilities = y_pred[:, positive]
        outcomes = y_true == positive
        label = truncate_label(record.task.classes[positive])
    bin_count = int(np.clip(len(y_true) // MIN_CALIBRATION_BIN_ROWS, 1, MAX_CALIBRATION_BINS))
    bins = np.array_split(np.argsort(probabilities), bin_count)
    bins = [rows for rows in bins if weights[rows].any()]
    with section.add_chart("Calibration", f"probability of {label}", "observed frequency") as axes:
        axes.plot([0, 1], [0, 1], color=GREY, linestyle="--")
        axes.plot(
            [np.average(probabilities[rows], weights=weights[rows]) for rows in bins],
            [np.average(outcomes[rows], weights=weights[rows]) for rows in bins],
            "o-",
            color=BLUE,
        )
