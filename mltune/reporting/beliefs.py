"""The report's sections that are derived from a Gaussian process fitted to the trials."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mltune.core.formatting import format_key_path
from mltune.core.types import Array, get_subsample_slice
from mltune.reporting.charts import BLUE, ORANGE, Section, set_log_scale
from mltune.reporting.curve_labels import format_score_label
from mltune.run.record import RunRecord
from mltune.tuning.pruning import compute_stopping_depth
from mltune.tuning.results import TrialResult
from mltune.tuning.space import Axis
from mltune.tuning.strategies import get_strategy
from mltune.tuning.surrogates.surrogate import Surrogate

MAX_SLICE_COUNT = 6
SLICE_POINT_COUNT = 120
MIN_TRIAL_COUNT = 4
MAX_RESULT_COUNT = 300
SENSITIVITY_SAMPLE_COUNT = 1024
Z_95 = 1.96


def build_surrogate_sections(record: RunRecord) -> Iterator[Section]:
    """Fits the surrogate to the run's results in the same way as the search does."""
    space = record.space
    results = sorted(record.results.by_request.values(), key=lambda result: result.sort_key)
    if len(record.results.latest) < MIN_TRIAL_COUNT or results[0].cost == math.inf:
        return
    # Several model families have too many keys for the number of trials.
    if not space.axes or record.has_model_families:
        return
    results = results[get_subsample_slice(len(results), MAX_RESULT_COUNT)]
    points = record.points
    coordinates = np.array([space.to_coordinates(points[result.trial - 1]) for result in results])
    depths = np.array([_get_depth(record, result) for result in results])
    costs = np.array([result.cost for result in results])
    surrogate = Surrogate(space, coordinates, depths, costs)
    effects = _estimate_total_effects(surrogate, len(space.axes), depths.min())
    yield _build_importance_section(record, effects)
    if get_strategy(record.search).sampler.model_based:
        yield _build_slice_section(record, surrogate, results[0], effects)


def _get_depth(record: RunRecord, result: TrialResult) -> float:
    if result.status == "pruned" and result.request.rung_denominator == 1:  # stopped by a cutoff
        full_budget = record.get_full_budget(record.results.configs[result.trial])
        return compute_stopping_depth(result.budget, full_budget)
    return record.search.get_rung_depth(result.request.rung_denominator)


def _format_axis_name(axis: Axis) -> str:
    """A choice between whole sections is shown as that section's `type`."""
    if len(axis.path) <= 1 and any(isinstance(option, dict) for option in axis.options):
        return format_key_path((*(axis.path or ["model"]), "type"))
    return format_key_path(axis.path)


def _estimate_total_effects(surrogate: Surrogate, axis_count: int, depth: float) -> Array:
    """Jansen's estimator, unnormalized: the mean squared change when one axis is resampled."""
    base, resampled = np.random.default_rng(0).random((2, SENSITIVITY_SAMPLE_COUNT, axis_count))
    base_mean, _ = surrogate.predict(base, depth)
    effects = np.empty(axis_count)
    for index in range(axis_count):
        sample = np.where(np.arange(axis_count) == index, resampled, base)
        mean, _ = surrogate.predict(sample, depth)
        effects[index] = np.mean((mean - base_mean) ** 2)
    return effects


def _build_importance_section(record: RunRecord, effects: Array) -> Section:
    names = [_format_axis_name(axis) for axis in record.space.axes]
    fractions = pd.Series(effects / (effects.sum() or 1)).groupby(names).sum()
    section = Section(
        "Hyperparameter importance",
        "The fraction of the variance of a Gaussian process, fitted to the scores, that is due "
        "to each hyperparameter. The estimate is imprecise with few trials.",
    )
    labels = [name.split(".", 1)[-1] for name in fractions.index]
    section.add_bar_chart("Total effect", "fraction of variance", labels, fractions.tolist())
    return section


def _build_slice_section(
    record: RunRecord, surrogate: Surrogate, best_result: TrialResult, effects: Array
) -> Section:
    section = Section(
        "Surrogate model",
        "The Gaussian process's mean and 95% interval along each hyperparameter, with the "
        "others fixed at the best trial (orange).",
    )
    best_point = record.points[best_result.trial - 1]
    best_coordinates = np.array(record.space.to_coordinates(best_point))
    depth = _get_depth(record, best_result)
    sign = record.results.goal.sign
    active_axes = [
        axis
        for axis in record.space.axes
        if axis.kind != "choice" and best_point[axis.index] is not None
    ]
    for axis in sorted(active_axes, key=lambda axis: -effects[axis.index])[:MAX_SLICE_COUNT]:
        line = np.tile(best_coordinates, (SLICE_POINT_COUNT, 1))
        line[:, axis.index] = np.linspace(0, 1, len(line))
        mean, deviation = surrogate.predict(line, depth)
        low = sign * surrogate.unwarp(mean - Z_95 * deviation)
        high = sign * surrogate.unwarp(mean + Z_95 * deviation)
        name = _format_axis_name(axis)
        with section.add_chart(name, name, format_score_label(record)) as axes:
            x = axis.to_value(line[:, axis.index])
            axes.fill_between(x, low, high, color=BLUE, alpha=0.18, linewidth=0)
            axes.plot(x, sign * surrogate.unwarp(mean), color=BLUE)
            axes.plot(best_point[axis.index], best_result.get_score(), "o", color=ORANGE)
            if axis.kind.startswith("log"):
                set_log_scale(axes)
    return section
