"""The report's learning curves. Curves share a chart only if they measure the same quantity."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection

from mltune.core.types import Array
from mltune.reporting.charts import (
    DARK_GREY,
    GREY,
    PALETTE,
    Section,
    clip_outliers,
    set_log_scale,
    truncate_label,
)
from mltune.reporting.curve import needs_log_scale
from mltune.reporting.curve_labels import get_curve_labels
from mltune.reporting.wording import format_config
from mltune.run.record import RunRecord
from mltune.storage.journal import Journal

TOP_CURVE_COUNT = 20  # always drawn; the other trials are subsampled
SAMPLED_CURVE_COUNT = 150
MAX_CURVE_POINTS = 60
HIGHLIGHTED_CURVE_COUNT = 4
MAX_LABEL_DETAIL_LENGTH = 24

type NamedCurves = list[tuple[str, Array, Array]]  # each curve's label, x values and y values


def add_learning_curves(section: Section, record: RunRecord, journal: Journal) -> None:
    curves = _read_ranked_curves(record, journal)
    if not any(len(curve) > 1 for curve in curves.values()):
        return
    curves_by_label: dict[str, dict[int, Array]] = defaultdict(dict)
    for trial, curve in curves.items():
        labels = get_curve_labels(record, record.results.configs[trial])
        curves_by_label[labels.validation][trial] = curve
    for label, comparable_curves in curves_by_label.items():
        _add_validation_curves(section, record, comparable_curves, label)

    best_trial, best_curve = next(iter(curves.items()))
    budgets, losses, _ = best_curve.T
    if len(budgets) > 1 and np.isfinite(losses).any():
        labels = get_curve_labels(record, record.results.configs[best_trial])
        caption = f"Training loss of trial {best_trial}"
        _add_overlay(section, caption, labels.budget, labels.training, [("", budgets, losses)])


def build_curve_comparison(runs: Sequence[tuple[RunRecord, Journal]]) -> Section:
    section = Section("Learning curves", "The best trial of each run, on its first fold.")
    training: dict[tuple[str, str, str | None], NamedCurves] = defaultdict(list)
    validation: dict[tuple[str, str], NamedCurves] = defaultdict(list)
    for record, journal in runs:
        if (best := record.summary.best) is None:
            continue
        curve = journal.read_joined_curves(best.trial).get((best.trial, 0))
        if curve is None or len(curve) <= 1:
            continue
        labels = get_curve_labels(record, record.results.configs[best.trial])
        budgets, losses, scores = curve.T
        name = record.directory.name
        if np.isfinite(losses).any():
            key = (labels.budget, labels.training, labels.loss_name)
            training[key].append((name, budgets, losses))
        if np.isfinite(scores).any():
            validation[labels.budget, labels.validation].append((name, budgets, scores))
    names = [record.directory.name for record, _ in runs]
    for (x_label, y_label, loss_name), curves in training.items():
        caption = f"Training loss ({loss_name})" if loss_name else "Training loss"
        _add_overlay(section, caption, x_label, y_label, curves, names)
    for (x_label, y_label), curves in validation.items():
        _add_overlay(section, "Validation score", x_label, y_label, curves, names)
    return section


def _add_overlay(
    section: Section,
    caption: str,
    x_label: str,
    y_label: str,
    curves: NamedCurves,
    legend_order: Sequence[str] = (),
) -> None:
    """A curve's color follows its position in `legend_order`, so it is the same in every chart."""
    with section.add_chart(caption, x_label, y_label) as axes:
        lines = []
        for name, x, y in curves:
            index = legend_order.index(name) if legend_order else 0
            lines += axes.plot(x, y, color=PALETTE[index % len(PALETTE)])
        if legend_order:
            axes.legend(lines, [truncate_label(name, 32) for name, _, _ in curves])
        values = np.concatenate([y for _, _, y in curves])
        if needs_log_scale(values[np.isfinite(values)]):
            set_log_scale(axes, "y")


def _read_ranked_curves(record: RunRecord, journal: Journal) -> dict[int, Array]:
    """Rows of (budget, training loss, validation score) on the first fold, best trial first."""
    ranked = record.results.rank_trials()
    stride = max(len(ranked) // SAMPLED_CURVE_COUNT, 1)
    curves = {}
    for result in ranked[:TOP_CURVE_COUNT] + ranked[TOP_CURVE_COUNT::stride]:
        curve = journal.read_joined_curves(result.trial).get((result.trial, 0))
        if curve is not None and (len(curve) > 1 or result.status == "pruned"):
            curves[result.trial] = curve
    return curves


def _subsample_curve(curve: Array) -> Array:
    if len(curve) == 0:
        return curve
    return curve[np.unique(np.linspace(0, len(curve) - 1, MAX_CURVE_POINTS).astype(int))]


def _format_label(record: RunRecord, trial: int) -> str:
    """Adds the trial's tuned values if they fit, and otherwise its model family if that varies."""
    config = record.results.configs[trial]
    label = f"trial {trial}"
    details = format_config(record.space.get_tuned_values(config))
    if len(details) > MAX_LABEL_DETAIL_LENGTH:
        details = config["model"]["type"] if record.has_model_families else ""
    return f"{label}, {truncate_label(details)}" if details else label


def _add_validation_curves(
    section: Section, record: RunRecord, curves: dict[int, Array], y_label: str
) -> None:
    configs = record.results.configs
    lines = []
    for trial, curve in curves.items():
        budgets, _, scores = _subsample_curve(curve).T
        lines.append(np.column_stack([budgets / record.get_full_budget(configs[trial]), scores]))
    end_points = np.vstack([line[-1:] for line in lines])
    rungs = {request.rung_denominator for request in record.results.by_request} - {1}
    caption = "Learning curves"
    if record.results.folds > 1:
        caption += " on the first fold"
    if rungs:
        caption += ", rungs dashed"
    with section.add_chart(caption, "fraction of the full budget", y_label) as axes:
        other_lines = lines[HIGHLIGHTED_CURVE_COUNT:]
        axes.add_collection(LineCollection(other_lines, colors=GREY, linewidths=0.7))
        axes.scatter(end_points[:, 0], end_points[:, 1], s=6, color=GREY)
        highlighted_lines = lines[:HIGHLIGHTED_CURVE_COUNT]
        for trial, line, color in zip(curves, highlighted_lines, PALETTE, strict=False):
            axes.plot(*line.T, color=color, linewidth=1.8, label=_format_label(record, trial))
        axes.legend()
        for rung in rungs:
            axes.axvline(1 / rung, color=DARK_GREY, linestyle="--", linewidth=0.7)
        if rungs:
            set_log_scale(axes)
        labels = get_curve_labels(record, configs[next(iter(curves))])
        clip_outliers(axes, end_points[:, 1], labels.sign)
