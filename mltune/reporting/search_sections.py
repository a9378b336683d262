"""The report's sections on the search."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mltune.core.formatting import format_key_path, format_number
from mltune.core.types import Array
from mltune.reporting.charts import (
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    Section,
    clip_outliers,
    draw_heat_map,
    set_log_scale,
    truncate_label,
)
from mltune.reporting.curve import needs_log_scale
from mltune.reporting.curve_labels import format_score_label
from mltune.run.record import RunRecord
from mltune.storage.journal import Journal
from mltune.tuning.space import is_number
from mltune.tuning.strategies import get_strategy

MAX_KEY_COUNT = 12
MIN_KEY_TRIALS = 4
MIN_FAMILY_TRIALS = 20
MAX_UNROTATED_LABELS = 5
DENSE_POINT_COUNT = 300  # from here on, markers are small and rasterized
LOG_SCALE_RATIO = 50
HEAT_MAP_DIMENSIONS = 2


def _compute_incumbent_curve(record: RunRecord, journal: Journal) -> tuple[Array, Array]:
    """Cumulative training seconds of all jobs, and the best complete score at those times."""
    total_seconds = 0.0
    end_times = {}
    for request, *_, job_result in journal.read_jobs():
        total_seconds += job_result.seconds
        end_times[request.trial] = total_seconds
    points = sorted(
        (end_times[result.trial], result.cost)
        for result in record.results.latest.values()
        if result.status == "complete"
    )
    if points:
        points.append((total_seconds, points[-1][1]))
    seconds, costs = np.array(points).reshape(-1, 2).T
    return seconds, record.results.goal.sign * np.minimum.accumulate(costs)


def build_progress_section(runs: Sequence[tuple[RunRecord, Journal]]) -> Section:
    section = Section("Search progress")
    caption = "Best score against compute spent"
    x_label = "training seconds, summed over workers"
    for label in dict.fromkeys(format_score_label(record) for record, _ in runs):
        with section.add_chart(caption, x_label, label) as axes:
            lines = []
            labels = []
            for (record, journal), color in zip(runs, itertools.cycle(PALETTE)):
                if format_score_label(record) != label:
                    continue
                seconds, scores = _compute_incumbent_curve(record, journal)
                markers = [0] if len(seconds) else []
                lines += axes.step(
                    seconds, scores, where="post", color=color, marker="o", markevery=markers
                )
                labels.append(truncate_label(record.directory.name, 32))
            axes.set_xlim(left=0)
            if len(runs) > 1:
                axes.legend(lines, labels)
    return section


def build_families_section(record: RunRecord) -> Section:
    section = Section("Model families")
    trials = record.trials.dropna(subset="validation")
    if "model.type" not in trials or trials["model.type"].nunique() <= 1:
        return section
    codes, names = pd.factorize(trials["model.type"])
    with section.add_chart("Each dot is a trial", "", format_score_label(record)) as axes:
        jitter = np.random.default_rng(0).uniform(-0.15, 0.15, len(codes))
        axes.plot(codes + jitter, trials["validation"], "o", color=BLUE, ms=4, alpha=0.7)
        axes.set_xticks(range(len(names)), names, rotation=30)
        clip_outliers(axes, trials["validation"].to_numpy(), record.results.goal.sign)
    return section


def build_hyperparameter_section(record: RunRecord) -> Section:
    section = Section("Scores by hyperparameter", "Each point is a trial; grey ones were pruned.")
    trials = record.trials.dropna(subset="validation")
    # The same key has different meanings in different model families.
    if record.has_model_families and len(trials):
        family = trials["model.type"].iloc[0]
        trials = trials[trials["model.type"] == family]
        if len(trials) < MIN_FAMILY_TRIALS:
            return section
        section.text = f"Within {family}, the best family. {section.text}"
    keys = [
        key
        for key in record.key_columns.values()
        if trials[key].dropna().astype(str).nunique() > 1 and trials[key].count() >= MIN_KEY_TRIALS
    ]
    if get_strategy(record.search).sampler.on_grid and len(keys) == HEAT_MAP_DIMENSIONS:
        _add_grid_heat_map(section, record, trials, keys)
    for key in keys[:MAX_KEY_COUNT]:
        _add_key_chart(section, record, trials, key, is_only_key=len(keys) == 1)
    return section


def _add_grid_heat_map(
    section: Section, record: RunRecord, trials: pd.DataFrame, keys: list[str]
) -> None:
    groups = [
        trials[key].map(lambda value: value if is_number(value) else str(value)) for key in keys
    ]
    cells = trials["validation"].groupby(groups).first().unstack()
    column_labels = [format_number(value, 3) for value in cells.columns]
    row_labels = [format_number(value, 3) for value in cells.index]
    colormap = "Blues_r" if record.results.goal.sign > 0 else "Blues"
    caption = f"{format_score_label(record)}; darker is better"
    with section.add_chart(caption, keys[1], keys[0]) as axes:
        draw_heat_map(axes, cells.to_numpy(float), column_labels, row_labels, colormap)


def _add_key_chart(
    section: Section, record: RunRecord, trials: pd.DataFrame, key: str, is_only_key: bool
) -> None:
    """The only tuned key gets a validation curve: training scores beside validation scores."""
    rows = trials.dropna(subset=key)[::-1]
    shows_training = is_only_key and rows["train"].notna().any()
    y_label = record.metric if shows_training else format_score_label(record)
    is_numeric = all(map(is_number, rows[key].tolist()))
    is_complete = (rows["status"] == "complete").to_numpy()
    is_dense = len(rows) >= DENSE_POINT_COUNT
    has_log_range = any(
        axis.kind.startswith("log") and format_key_path(axis.path) == key
        for axis in record.space.axes
    )
    with section.add_chart(key, key, y_label) as axes:
        if is_numeric:
            x = rows[key].to_numpy(float)
        else:
            codes, options = pd.factorize(rows[key].astype(str), sort=True)
            x = codes + np.random.default_rng(0).uniform(-0.12, 0.12, len(codes))
            axes.set_xticks(range(len(options)), [truncate_label(option, 12) for option in options])
            axes.tick_params("x", labelrotation=45 if len(options) > MAX_UNROTATED_LABELS else 0)
        marker_size = 2 if is_dense else 4.2
        for mask, color, label in ((~is_complete, GREY, None), (is_complete, BLUE, "validation")):
            scores = rows["validation"][mask]
            axes.plot(
                x[mask], scores, "o", ms=marker_size, color=color, label=label, rasterized=is_dense
            )
        if is_numeric and x.min() > 0 and (has_log_range or x.max() > LOG_SCALE_RATIO * x.min()):
            set_log_scale(axes)
        if shows_training:
            scores = rows["train"].to_numpy(float)[is_complete]
            axes.plot(x[is_complete], scores, "s", ms=marker_size, color=ORANGE, label="training")
            axes.legend()
            if needs_log_scale(rows["validation"].to_numpy()):
                set_log_scale(axes, "y")
        else:
            clip_outliers(axes, trials["validation"].to_numpy(), record.results.goal.sign)


def build_pareto_section(record: RunRecord) -> Section:
    section = Section("Pareto front", "Orange trials are not dominated by any other trial.")
    goal = record.results.goal
    feasible = [trial for trial in record.ranked if trial.status == "complete" and trial.feasible]
    if not feasible:
        return section
    for name, _ in goal.secondary:
        with section.add_chart(f"{name} against {goal.name}", goal.name, name) as axes:
            for trials, color in ((feasible, GREY), (record.results.get_pareto_front(), ORANGE)):
                x = [trial.get_score() for trial in trials]
                y = [trial.metrics[name] for trial in trials]
                axes.plot(x, y, "o", color=color, ms=4)
    return section
