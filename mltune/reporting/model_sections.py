"""The report's sections on the final model: error analysis and feature importance."""

import numpy as np

from mltune.core.exceptions import MltuneError
from mltune.core.formatting import format_number
from mltune.reporting.charts import BLUE, DARK_GREY, GREY, Section, set_log_scale, truncate_label
from mltune.tabular.inspection.columns import PartialDependence
from mltune.tabular.inspection.explanation import Explanation, explain
from mltune.tabular.inspection.penalty_path import PenaltyPath, compute_penalty_path
from mltune.tabular.metrics import ALL_METRICS
from mltune.tabular.run.record import TableRecord

MAX_DEPENDENCE_CHARTS = 6
MAX_SEGMENT_CHARTS = 3
MAX_LABELLED_TERMS = 8
MIN_IMPORTANCE = 0.01  # relative to the largest


def build_model_sections(record: TableRecord) -> tuple[Section, Section]:
    error_section = Section("Error analysis")
    importance_section = Section("Feature importance")
    if record.state.final is None or record.task.kind == "clustering":
        return error_section, importance_section
    try:
        explanation = explain(
            record, record.load_model(), (), MAX_DEPENDENCE_CHARTS, MAX_SEGMENT_CHARTS
        )
        path = (
            compute_penalty_path(record, record.load_dataset())
            if record.state.final.best.coefficients
            else None
        )
    except MltuneError as error:
        importance_section.why_empty = f"the model or its table cannot be read. {error}"
        return error_section, importance_section
    _add_error_charts(error_section, explanation, record)
    importance_section.text = " ".join(
        [
            "Permutation importance is how much the final model's score worsens on "
            f"{explanation.rows:,} validation rows when a column is shuffled. Partial dependence "
            "is its mean prediction with a column set to each value.",
            *(note.message for note in explanation.notes),
        ]
    )
    importances = explanation.importance
    importance_section.add_bar_chart(
        "Permutation importance",
        f"degradation of {explanation.importance_metric}",
        list(importances),
        list(importances.values()),
    )
    for name, effect in explanation.effects.items():
        if importances[name] > MIN_IMPORTANCE * max(importances.values()) > 0:
            _add_dependence_chart(importance_section, name, effect)
    if path:
        _add_penalty_path_chart(importance_section, path)
    return error_section, importance_section


def _add_error_charts(section: Section, explanation: Explanation, record: TableRecord) -> None:
    section.text = (
        "Out-of-fold scores with 95% confidence intervals. The dashed line is the overall score."
    )
    overall_score = record.summary.validation_metrics.get(explanation.metric)
    min_score, max_score = ALL_METRICS[explanation.metric].bounds
    for name, segments in explanation.segments.items():
        scored_segments = [segment for segment in segments if segment.value is not None][::-1]
        if len(scored_segments) <= 1:
            continue
        with section.add_chart(
            f"By {name}", explanation.metric, height=1.1 + 0.24 * len(scored_segments)
        ) as axes:
            axes.plot(
                [segment.value for segment in scored_segments],
                range(len(scored_segments)),
                "o",
                color=BLUE,
            )
            values = np.array([segment.value for segment in scored_segments], float)
            margin = np.ptp(values) + 0.2 * np.abs(values).max() or 1
            left = max(values.min() - margin, min_score)
            right = min(values.max() + margin, max_score)
            for position, segment in enumerate(scored_segments):
                low = left if segment.low is None else max(segment.low, left)
                high = right if segment.high is None else min(segment.high, right)
                axes.plot([low, high], [position, position], color=BLUE, linewidth=1)
            labels = [
                f"{truncate_label(segment.segment, 18)} ({segment.rows:,})"
                for segment in scored_segments
            ]
            axes.set_yticks(range(len(scored_segments)), labels)
            if overall_score is not None:
                axes.axvline(overall_score, color=GREY, linestyle="--")
    if explanation.thresholds:
        rows = [row for row in explanation.thresholds if row["flagged"]]
        with section.add_chart("Metrics by threshold", "threshold") as axes:
            for key in ("precision", "recall", "flagged"):
                axes.plot([row["threshold"] for row in rows], [row[key] for row in rows], label=key)
            axes.axvline(record.summary.threshold, color=GREY, linestyle="--")
            axes.legend()


def _add_dependence_chart(section: Section, name: str, effect: PartialDependence) -> None:
    y = "prediction" if effect.of_class is None else f"probability of {effect.of_class}"
    caption = f"Partial dependence on {name}"
    if isinstance(effect.values[0], str):
        with section.add_chart(caption, y, height=1.1 + 0.24 * len(effect.values)) as axes:
            axes.plot(effect.predictions[::-1], range(len(effect.values)), "o", color=BLUE)
            axes.set_yticks(
                range(len(effect.values)), [truncate_label(value) for value in effect.values[::-1]]
            )
        return
    with section.add_chart(f"{caption}: {effect.direction}", name, y) as axes:
        axes.plot(effect.values, effect.predictions, "o-", color=BLUE, ms=4)
        axes.locator_params("x", nbins=4)  # long numbers would overlap


def _add_penalty_path_chart(section: Section, path: PenaltyPath) -> None:
    terms = sorted(path.coefficients, key=lambda name: -np.abs(path.coefficients[name]).max())
    caption = f"Coefficient path (dashed: {path.key} = {format_number(path.chosen, 3)})"
    with section.add_chart(caption, path.key, "standardised coefficient") as axes:
        for name in terms[MAX_LABELLED_TERMS:]:
            axes.plot(path.penalties, path.coefficients[name], color=GREY, linewidth=0.6)
        lines = [
            axes.plot(path.penalties, path.coefficients[name])[0]
            for name in terms[:MAX_LABELLED_TERMS]
        ]
        axes.axvline(path.chosen, color=DARK_GREY, linestyle="--", linewidth=0.8)
        labels = [truncate_label(name, 16) for name in terms[:MAX_LABELLED_TERMS]]
        axes.legend(lines, labels, fontsize=7, loc="upper right")
        set_log_scale(axes)
